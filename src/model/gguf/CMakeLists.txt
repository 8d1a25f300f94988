braid_folder(gguf USES export)
