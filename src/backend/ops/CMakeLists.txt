braid_folder(ops USES kernels disk WITH ../device PUBLIC libtorch WITHOUT ${without_cudnn})
