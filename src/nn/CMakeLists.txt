braid_folder(nn USES ops)
target_precompile_headers(braid_nn REUSE_FROM braid_ops)
