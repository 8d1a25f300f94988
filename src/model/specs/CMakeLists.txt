braid_folder(specs USES base)
