braid_folder(train USES generate launch)
