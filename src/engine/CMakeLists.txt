braid_folder(engine USES hf executor)
