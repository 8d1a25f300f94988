braid_folder(models USES nn)
