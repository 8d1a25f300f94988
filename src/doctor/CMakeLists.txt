braid_folder(doctor USES comm launch hub)
