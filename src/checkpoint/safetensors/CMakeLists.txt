braid_folder(safetensors USES comm)
