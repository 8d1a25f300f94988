braid_folder(reward USES data)
braid_embed(braid_reward host_script.inc host.py)
