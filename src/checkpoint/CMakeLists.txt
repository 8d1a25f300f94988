braid_folder(checkpoint USES parameters storage)
