braid_folder(schedule USES core)
