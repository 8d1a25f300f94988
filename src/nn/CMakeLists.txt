braid_folder(nn USES comm)
