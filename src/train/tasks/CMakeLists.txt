braid_folder(tasks USES session rewards)
