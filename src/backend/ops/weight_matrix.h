#pragma once

#include "backend/ops/lossy_matmul.h"
#include "backend/ops/matmul.h"

namespace braid::ops {

// Quantises flat fp32 values, in whole blocks, to flat records; backend/kernels/views.h has the format. Each block is
// scaled by its absmax, and a value takes the nearest code. This runs only as a model loads, so it has no fused kernel.
Tensor encode_weights(QuantType quant_type, const Tensor& values);
void decode_weights(const Context& context, QuantType quant_type, const Tensor& records, const Tensor& values);
// Quantises and dequantises flat fp32 values that start on a block boundary. Values that are kept in one of ggml's
// types came from it, and are returned as they are.
Tensor as_quantised(QuantType quant_type, const Tensor& values);

// A layer's [outputs, inputs] weight, plain or quantised. A quantised one is dequantised one panel of rows at a time,
// and each panel is multiplied while it is in cache.
struct WeightMatrix {
  Tensor stored;  // the matrix, or its quantised records
  QuantType quant_type = QuantType::none;
  int64_t outputs = 0;
  int64_t inputs = 0;
  Roundings roundings{};
  Fp8Copy input_in_fp8{};  // of x or of dy, if there is one

  QuantType rounding(const Context& context, Direction direction) const {
    return rounding_of(context, roundings, direction, {outputs, inputs});
  }
  int64_t panel_height(const Context& context) const;
  Tensor rows(Context& context, int64_t first, int64_t count) const;
  // Returns the rows with these indices, in the context's precision. Quantised rows must be whole records.
  Tensor picked_rows(Context& context, const Tensor& indices) const;

  // Forward is y (+)= x W^T, and backward is dx (+)= dy W. Each is plus its addends, whose columns must not overlap.
  void forward(Context& context, const Tensor& x, const Destination& y, std::span<const Addend> addends = {}) const;
  void backward(Context& context, const Tensor& y_gradient, const Destination& x_gradient,
                std::span<const Addend> addends = {}) const;
  // y = x W^T + bias.
  void forward_with_bias(Context& context, const Tensor& x, const Tensor& bias, const Tensor& y) const;
  // dW (+)= dy^T x.
  void own_gradient(Context& context, const Tensor& y_gradient, const Tensor& x, const Destination& gradient) const;
};

}  // namespace braid::ops
