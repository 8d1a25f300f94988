#include <mutex>

#include "backend/kernels/cuda/all_kernels.h"
#include "backend/kernels/cuda/table.h"

namespace braid::kernels::cuda {

Table table(cudaStream_t (*stream)()) {
  static std::once_flag once;
  std::call_once(once, [&] { current_stream = stream; });
  return kAllKernels;
}

}  // namespace braid::kernels::cuda
