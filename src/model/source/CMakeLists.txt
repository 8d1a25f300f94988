braid_folder(source USES data architectures gguf_file)
