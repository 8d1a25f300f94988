#pragma once

#include "backend/kernels/cpu/gemm.h"

// Products of blocks that are in cache, on the calling thread. They go through oneDNN, which is how a kernel reaches
// AMX. Code is generated for each shape and kept, so a caller must use few. Without oneDNN, none of this is defined.
namespace braid::kernels::cpu {

bool has_amx();

struct BlockProduct {
  enum Type : int64_t { bf16_to_fp32, int8_to_int32 };

  Type type;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  std::array<int64_t, 2> a_strides;
  std::array<int64_t, 2> b_strides;
  int64_t out_stride;
  bool accumulate = false;

  auto operator<=>(const BlockProduct&) const = default;

  // out (+)= a b.
  void run(const void* a, const void* b, void* out) const;
};

}  // namespace braid::kernels::cpu
