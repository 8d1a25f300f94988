braid_folder(models USES nn)
target_precompile_headers(braid_models REUSE_FROM braid_ops)
