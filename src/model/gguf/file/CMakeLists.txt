braid_folder(gguf_file USES specs)
