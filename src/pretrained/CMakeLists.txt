braid_folder(pretrained USES data models runtime)
