braid_folder(executor USES schedule layers optimizer)
