#pragma once

#include "backend/kernels/cpu/gemm.h"

// Braid's own GEMM for bf16 operands, for CPUs whose fastest product is AVX-512's bf16 dot product.
namespace braid::kernels::cpu {

bool has_fast_bf16_dot_product();

bool suits_bf16_gemm(const GemmAddend& addend);
int64_t bf16_gemm_workspace_bytes(const Gemm& gemm);
// A panel of b is packed over the whole depth, so this slows down when that outgrows the L2 cache.
void bf16_gemm(const Gemm& gemm, void* workspace);

}  // namespace braid::kernels::cpu
