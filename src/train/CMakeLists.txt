braid_folder(train USES generate plan)
