braid_folder(schedule USES base)
