braid_folder(ops USES kernels PUBLIC libtorch)
target_precompile_headers(braid_ops PRIVATE <ATen/core/Tensor.h> <ATen/TensorOperators.h> <fmt/format.h>)
