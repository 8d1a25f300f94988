braid_folder(hf USES source builder checkpoint gguf_tensors)
