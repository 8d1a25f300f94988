#pragma once

#include "backend/device/context.h"
#include "backend/kernels/views.h"

namespace braid::ops {

// Symmetric quantisation to 8 or 4 bits, with a scale for each block; backend/kernels/views.h has the format. Values
// are flat and in whole blocks, and records are flat bytes. It allocates nothing from the context, so another stream
// may use a copy of it.
class BlockCodec {
 public:
  BlockCodec(const Context& context, int bits)
      : bits_(bits), encode_(context.kernel_set().encode_blocks), decode_(context.kernel_set().decode_blocks) {}

  int64_t bytes(int64_t values) const { return values / kQuantBlock * record_bytes(bits_); }
  int64_t values_in(int64_t bytes) const { return bytes / record_bytes(bits_) * kQuantBlock; }
  static int64_t residual_bytes(int64_t values) { return values / kQuantBlock * record_bytes(kernels::kResidualBits); }

  // `residuals`, which start as zero bytes, give error feedback: one call's quantisation error is added to the next.
  void encode(const Tensor& values, const Tensor& records, const Tensor& residuals = {}) const;
  void decode(const Tensor& records, const Destination& values) const;

 private:
  int bits_;
  kernels::EncodeBlocks* encode_;
  kernels::DecodeBlocks* decode_;
};

}  // namespace braid::ops
