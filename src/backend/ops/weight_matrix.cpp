#include "backend/ops/weight_matrix.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/tensor.h>

#include "backend/ops/kernel_views.h"
#include "backend/ops/matmul.h"
#include "backend/ops/rows.h"
#include "base/arithmetic.h"

namespace braid::ops {
namespace {

Tensor nf4_levels(c10::Device device) {
  return at::tensor(at::ArrayRef<float>(kernels::kNf4Levels)).to(device);
}

float largest_level(QuantType quant_type) {
  if (quant_type == QuantType::nf4) return 1;
  return quant_type == QuantType::fp8 ? kernels::kLargestFp8 : kernels::largest_code(8);
}

// Returns the codes of values that are already scaled, [blocks, kQuantBlock].
Tensor codes_of(QuantType quant_type, const Tensor& scaled) {
  if (quant_type == QuantType::int8) return scaled.round().to(at::kChar).view(at::kByte);
  if (quant_type == QuantType::fp8) return scaled.to(at::kFloat8_e4m3fn).view(at::kByte);
  const Tensor levels = nf4_levels(scaled.device());
  const std::vector<Tensor> halves =
      at::bucketize(scaled, (levels.slice(0, 1) + levels.slice(0, 0, -1)) / 2, true).chunk(2, 1);
  return halves[0].add(halves[1], 16).to(at::kByte);
}

Tensor levels_of(QuantType quant_type, const Tensor& codes) {
  if (quant_type != QuantType::nf4)
    return upcast(codes.view(quant_type == QuantType::int8 ? at::kChar : at::kFloat8_e4m3fn));
  return nf4_levels(codes.device())
      .take(at::cat({codes.bitwise_and(15), codes.bitwise_right_shift(4)}, 1).to(at::kLong));
}

void multiply_panel(Context& context, const Tensor& a, const Tensor& b, const Destination& out, bool may_round) {
  if (may_round) {
    fp8_matmul(context, a, b, out);
  } else {
    matmul(context, a, b, out);
  }
}

}  // namespace

Tensor encode_weights(QuantType quant_type, const Tensor& values) {
  const Tensor blocks = values.view({-1, kQuantBlock});
  const Tensor scales = (blocks.abs().amax(1, true) / largest_level(quant_type)).clamp_min(kernels::kMinScale);
  // Multiplies by the reciprocal, as bitsandbytes does. A division could give the other code at a boundary.
  return at::cat({scales.view(at::kByte), codes_of(quant_type, blocks * scales.reciprocal())}, 1).view(-1);
}

void decode_weights(const Context& context, QuantType quant_type, const Tensor& records, const Tensor& values) {
  if (context.dry()) return;
  if (auto* fused = context.kernel_set().decode_weights)
    return fused(records.const_data_ptr<uint8_t>(), quant_type, rows(values));
  const Tensor blocks = records.view({-1, record_bytes(quant_type)});
  const Tensor scales = blocks.slice(1, 0, kScaleBytes).view(at::kFloat);
  values.copy_((levels_of(quant_type, blocks.slice(1, kScaleBytes)) * scales).view(-1));
}

Tensor as_quantised(QuantType quant_type, const Tensor& values) {
  if (quant_type == QuantType::none) return values;
  const Tensor padded = at::constant_pad_nd(values, {0, round_up(values.numel(), kQuantBlock) - values.numel()});
  const Context portable(values.device(), KernelChoice::portable);
  // Works in chunks, to bound the temporaries.
  for (const Tensor& chunk : padded.split(1 << 20))
    decode_weights(portable, quant_type, encode_weights(quant_type, chunk), chunk);
  return padded.narrow(0, 0, values.numel());
}

int64_t WeightMatrix::panel_height(const Context& context) const {
  const int64_t elements = context.device().is_cpu() ? 2 << 20 : 128 << 20;
  return round_up(balanced_chunk_size(outputs, std::max<int64_t>(512, elements / inputs)), kQuantBlock);
}

Tensor WeightMatrix::rows(Context& context, int64_t first, int64_t count) const {
  if (quant_type == QuantType::none) return stored.narrow(0, first, count);
  const int64_t begin = first * inputs / kQuantBlock * kQuantBlock;
  const Tensor decoded = context.activations({round_up((first + count) * inputs, kQuantBlock) - begin});
  decode_weights(context, quant_type,
                 stored.narrow(0, quantized_bytes(quant_type, begin), quantized_bytes(quant_type, decoded.numel())),
                 decoded);
  return decoded.narrow(0, first * inputs - begin, count * inputs).view({count, inputs});
}

void WeightMatrix::forward(Context& context, const Tensor& x, const Destination& y, bool may_round) const {
  if (has_few_rows(context, x)) return multiply_few_rows(context, x, stored, quant_type, y);
  const int64_t height = quant_type == QuantType::none ? outputs : panel_height(context);
  for (int64_t first = 0; first < outputs; first += height) {
    const int64_t count = std::min(height, outputs - first);
    multiply_panel(context, x, rows(context, first, count).t(), {y.tensor.narrow(1, first, count), y.accumulate},
                   may_round);
  }
}

void WeightMatrix::backward(Context& context, const Tensor& y_gradient, const Destination& x_gradient,
                            bool may_round) const {
  const int64_t height = quant_type == QuantType::none ? outputs : panel_height(context);
  // The sum over panels is accumulated in fp32, and rounded to 16 bits only at the end.
  const Tensor sums = height < outputs ? converted(context, x_gradient.tensor, DType::f32) : x_gradient.tensor;
  for (int64_t first = 0; first < outputs; first += height) {
    const int64_t count = std::min(height, outputs - first);
    multiply_panel(context, y_gradient.narrow(1, first, count), rows(context, first, count),
                   {sums, x_gradient.accumulate || first > 0}, may_round);
  }
  copy(context, sums, x_gradient.tensor);
}

}  // namespace braid::ops
