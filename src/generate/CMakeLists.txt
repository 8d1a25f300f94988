braid_folder(generate USES pretrained)
