#pragma once

#include <set>
#include <span>

#include "backend/kernels/views.h"

namespace braid::kernels::cpu {

// Without oneDNN, this file's functions are not defined.
#ifdef BRAID_ONEDNN
constexpr bool kHasOneDnn = true;
#else
constexpr bool kHasOneDnn = false;
#endif

// The capacity of the primitive cache. Token counts change with every micro-batch, and generated code is not small.
constexpr size_t kMostPrimitives = 128;

// oneDNN has two GEMMs, and each is slow where the other is fast. Braid has one of its own.
enum class GemmRoute {
  primitive,  // generates code for each shape, and reads 16-bit weights itself
  sgemm,      // takes any shape, and fp32 only
  own_bf16,   // takes any shape, and bf16 operands only
};

GemmRoute fastest_gemm_route(DType a, DType b);

// Whether this CPU multiplies the dtype natively. Any other is upcast a panel at a time, and is no faster than fp32.
bool multiplies_natively(DType type);

// A thin product that is added to some columns of another, as a LoRA adapter's is to its base weight's.
struct GemmAddend {
  GemmOperand a;
  GemmOperand b;
  int64_t first_column = 0;
};

// out (+)= a b, in any dtypes, accumulated in fp32. No dimension may be empty.
struct Gemm {
  GemmOperand a;
  GemmOperand b;
  Rows out;
  bool accumulate = false;
  GemmRoute route = fastest_gemm_route(a.dtype, b.dtype);
  std::span<const GemmAddend> addends{};  // they join the product's sums, so that `out` is written once

  // A product may run with addends only if this is true.
  bool supports_its_addends() const;
  // This reads no data. It adds to `shapes`, if given, those of the calls for which oneDNN would generate code.
  int64_t workspace_bytes(std::set<std::array<int64_t, 6>>* shapes = nullptr) const;
  void run(void* workspace) const;
};

}  // namespace braid::kernels::cpu
