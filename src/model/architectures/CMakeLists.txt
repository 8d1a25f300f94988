braid_folder(architectures USES layers)
