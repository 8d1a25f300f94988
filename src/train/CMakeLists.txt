braid_folder(train USES generate)
target_precompile_headers(braid_train REUSE_FROM braid_ops)
