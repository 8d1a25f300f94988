braid_folder(gguf USES pretrained)
