braid_folder(layers USES comm specs)
