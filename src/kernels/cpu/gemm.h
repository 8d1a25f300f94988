#pragma once

#include "kernels/views.h"

namespace braid::kernels::cpu {

// oneDNN has two fp32 GEMMs, and each is slow where the other is fast.
enum class GemmRoute {
  primitive,  // generates code for each shape, and reads 16-bit weights itself
  sgemm,      // takes any shape, and fp32 only
};

GemmRoute fastest_gemm_route();

// out (+)= a b. `a` is fp32 and no dimension is empty.
struct Gemm {
  Factor a;
  Factor b;
  Matrix out;
  bool accumulate = false;
  GemmRoute route = fastest_gemm_route();

  int64_t workspace_bytes() const;  // reads no data
  void run(void* workspace) const;
};

}  // namespace braid::kernels::cpu
