braid_folder(tasks USES generate rewards)
