braid_folder(state USES ops)
target_precompile_headers(braid_state REUSE_FROM braid_ops)
