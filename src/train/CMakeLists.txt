braid_folder(train USES task plan report)
