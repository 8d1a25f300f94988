braid_folder(rewards USES source)
braid_embed(braid_rewards host_script.inc ${PROJECT_SOURCE_DIR}/python/braid/_reward_host.py)
braid_embed(braid_rewards tool_host_script.inc ${PROJECT_SOURCE_DIR}/python/braid/_tool_host.py)
