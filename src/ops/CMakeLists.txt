braid_folder(ops USES kernels PUBLIC libtorch WITHOUT ${without_cudnn})
