braid_folder(ops USES kernels PUBLIC libtorch)
