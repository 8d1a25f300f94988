braid_folder(doctor USES plan)
