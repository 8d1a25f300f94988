braid_folder(hf USES source architectures checkpoint)
