braid_folder(data USES text hub)
