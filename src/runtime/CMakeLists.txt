braid_folder(runtime USES schedule nn state)
target_precompile_headers(braid_runtime REUSE_FROM braid_ops)
