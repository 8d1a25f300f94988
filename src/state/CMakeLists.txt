braid_folder(state USES comm saving)
