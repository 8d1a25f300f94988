braid_folder(nn USES ops)
