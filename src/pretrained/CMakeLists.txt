braid_folder(pretrained USES data models runtime)
target_precompile_headers(braid_pretrained REUSE_FROM braid_ops)
