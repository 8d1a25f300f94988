braid_folder(data USES config text hub saving)
