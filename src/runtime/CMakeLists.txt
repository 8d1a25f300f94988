braid_folder(runtime USES schedule nn state)
