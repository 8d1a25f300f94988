braid_folder(optimizer USES parameters)
