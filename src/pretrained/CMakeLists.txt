braid_folder(pretrained USES report data models runtime)
