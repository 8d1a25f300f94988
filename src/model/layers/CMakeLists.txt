braid_folder(layers USES comm vision)
