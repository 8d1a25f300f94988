braid_folder(ops USES kernels disk PUBLIC libtorch WITHOUT ${without_cudnn})
