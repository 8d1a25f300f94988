braid_folder(data USES config text rows saving)
