braid_folder(train USES tasks plan report)
braid_embed(braid_train serve_script.inc clients/serve.py)
braid_embed(braid_train trackers_script.inc clients/trackers.py)
braid_embed(braid_train upload_script.inc clients/upload.py)
