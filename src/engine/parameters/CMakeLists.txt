braid_folder(parameters USES safetensors)
