braid_folder(generate USES engine)
