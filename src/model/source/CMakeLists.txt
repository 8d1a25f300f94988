braid_folder(source USES data architectures)
