#pragma once

#include "backend/device/context.h"

namespace braid::ops {

// Quantises flat fp32 values, in whole blocks, to flat records; backend/kernels/views.h has the format. Each block is
// scaled by its absmax, and a value takes the nearest code. This runs only as a model loads, so it has no fused kernel.
Tensor encode_weights(QuantType quant_type, const Tensor& values);
void decode_weights(const Context& context, QuantType quant_type, const Tensor& records, const Tensor& values);
// Quantises and dequantises flat fp32 values that start on a block boundary.
Tensor as_quantised(QuantType quant_type, const Tensor& values);

// A layer's [outputs, inputs] weight, plain or quantised. A quantised one is dequantised one panel of rows at a time,
// and each panel is multiplied while it is in cache.
struct WeightMatrix {
  Tensor stored;  // the matrix, or its quantised records
  QuantType quant_type = QuantType::none;
  int64_t outputs = 0;
  int64_t inputs = 0;

  int64_t panel_height(const Context& context) const;
  Tensor rows(Context& context, int64_t first, int64_t count) const;

  // Forward is y (+)= x W^T, and backward is dx (+)= dy W. With `may_round`, they use fp8_matmul (fp8).
  void forward(Context& context, const Tensor& x, const Destination& y, bool may_round) const;
  void backward(Context& context, const Tensor& y_gradient, const Destination& x_gradient, bool may_round) const;
};

}  // namespace braid::ops
