braid_folder(rewards USES source)
braid_embed(braid_rewards host_script.inc host.py)
