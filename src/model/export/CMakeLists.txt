braid_folder(export USES engine)
