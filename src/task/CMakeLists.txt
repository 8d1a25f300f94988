braid_folder(task USES generate reward)
