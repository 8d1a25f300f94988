braid_folder(data USES config text readers storage vision)
