braid_folder(builder USES layers)
