#pragma once

#include <cuda_runtime_api.h>

#include "backend/kernels/table.h"

namespace braid::kernels::cuda {

// Each kernel is launched on the stream that `stream` returns at that time.
Table table(cudaStream_t (*stream)());

}  // namespace braid::kernels::cuda
