braid_folder(remote USES train)
