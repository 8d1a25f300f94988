#pragma once

#include "backend/device/context.h"

namespace braid::ops {

// Flat fp32 values in whole blocks, as flat records; backend/kernels/views.h has the format. Each block is scaled by
// its largest magnitude, and a value takes the nearest code. This runs only as a model loads, so it has no fused form.
Tensor encode_weights(QuantType quant_type, const Tensor& values);
void decode_weights(const Context& context, QuantType quant_type, const Tensor& records, const Tensor& values);
// What is left of flat fp32 values that start on a block, once they are quantised.
Tensor as_quantised(QuantType quant_type, const Tensor& values);

// A layer's [outputs, inputs], plain or quantised. A quantised one is never decoded whole: a panel of its rows is, and
// is multiplied while it is in cache.
struct WeightMatrix {
  Tensor stored;  // the matrix, or its records
  QuantType quant_type = QuantType::none;
  int64_t outputs = 0;
  int64_t inputs = 0;

  int64_t panel_height(const Context& context) const;
  Tensor rows(Context& context, int64_t first, int64_t count) const;

  // y (+)= x W^T, and x's gradient (+)= y's gradient W. With `may_round`, by rounded_matmul.
  void forward(Context& context, const Tensor& x, const Destination& y, bool may_round) const;
  void backward(Context& context, const Tensor& y_gradient, const Destination& x_gradient, bool may_round) const;
};

}  // namespace braid::ops
