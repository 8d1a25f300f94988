braid_folder(source USES data)
