#include "backend/ops/weight_matrix.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/tensor.h>

#include "backend/kernels/ggml_blocks.h"
#include "backend/ops/kernel_views.h"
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

Tensor ggml_values(QuantType quant_type, const Tensor& blocks, int64_t count) {
  const int runs = kernels::runs_in_block(quant_type);
  Tensor values = at::empty({count}, at::kFloat);
  float* to = values.data_ptr<float>();
  for (int64_t index = 0; index < count / kernels::kGgmlRun; ++index) {
    const uint8_t* block = blocks.const_data_ptr<uint8_t>() + index / runs * kernels::block_bytes(quant_type);
    const kernels::GgmlRun run = kernels::run_of_block(quant_type, block, static_cast<int>(index % runs));
    for (int i = 0; i < kernels::kGgmlRun; ++i) to[index * kernels::kGgmlRun + i] = run.value(i);
  }
  return values;
}

void multiply_panel(Context& context, QuantType rounding, const Tensor& a, const Tensor& b, const Destination& out,
                    const Fp8Copy& a_in_fp8 = {}) {
  if (rounding == QuantType::fp8) return fp8_matmul(context, a, b, out, a_in_fp8);
  if (rounding == QuantType::int8) return int8_matmul(context, a, b, out);
  matmul(context, a, b, out);
}

// An int8 product quantises x again for each panel, so its panels are taller.
int64_t rows_at_once(const Context& context, const WeightMatrix& matrix, QuantType rounding) {
  constexpr int64_t kInt8PanelRows = 4096;
  const int64_t panel = matrix.panel_height(context);
  if (rounding == QuantType::int8)
    return std::max(panel, round_up(balanced_chunk_size(matrix.outputs, kInt8PanelRows), kQuantBlock));
  return matrix.quant_type == QuantType::none ? matrix.outputs : panel;
}

void multiply_with_addends(Context& context, const WeightMatrix& matrix, Direction direction, const Tensor& x,
                           std::span<const Addend> addends, const Destination& out) {
  const bool is_forward = direction == Direction::forward;
  const QuantType rounding = matrix.rounding(context, direction);
  if (matrix.quant_type == QuantType::none && rounding == QuantType::none &&
      try_matmul_with_addends(context, x, is_forward ? matrix.stored.t() : matrix.stored, addends, out))
    return;
  // An addend's GEMM is memory-bound and the weight's is compute-bound. So if the addends write every output, they go
  // first and the weight's GEMM accumulates onto their result. An fp8 GEMM cannot accumulate.
  int64_t covered = 0;
  for (const Addend& addend : addends) covered += addend.b.size(1);
  const bool go_first = covered == out.tensor.size(1) && rounding != QuantType::fp8;
  if (go_first) multiply_addends(context, addends, out);
  const Destination own{out.tensor, out.accumulate || go_first};
  is_forward ? matrix.forward(context, x, own) : matrix.backward(context, x, own);
  if (!go_first) multiply_addends(context, addends, {out.tensor, true});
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
  if (is_ggml(quant_type)) {
    values.copy_(ggml_values(quant_type, records.cpu(), values.numel()));
    return;
  }
  const Tensor blocks = records.view({-1, record_bytes(quant_type)});
  const Tensor scales = blocks.slice(1, 0, kScaleBytes).view(at::kFloat);
  values.copy_((levels_of(quant_type, blocks.slice(1, kScaleBytes)) * scales).view(-1));
}

Tensor as_quantised(QuantType quant_type, const Tensor& values) {
  if (quant_type == QuantType::none || is_ggml(quant_type)) return values;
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

Tensor WeightMatrix::picked_rows(Context& context, const Tensor& indices) const {
  if (quant_type == QuantType::none) return gather_rows(context, stored, indices);
  Tensor records = context.empty({indices.size(0), quantized_bytes(quant_type, inputs)}, at::kByte);
  Tensor decoded = context.activations({indices.size(0), inputs});
  if (!context.dry()) at::index_select_out(records, stored.view({outputs, -1}), 0, indices);
  decode_weights(context, quant_type, records.view(-1), decoded.view(-1));
  return decoded;
}

void WeightMatrix::forward(Context& context, const Tensor& x, const Destination& y,
                           std::span<const Addend> addends) const {
  if (!addends.empty()) return multiply_with_addends(context, *this, Direction::forward, x, addends, y);
  const QuantType rounded_to = rounding(context, Direction::forward);
  if (rounded_to == QuantType::none && has_few_rows(context, x, quant_type))
    return multiply_few_rows(context, x, stored, quant_type, y);
  const int64_t height = rows_at_once(context, *this, rounded_to);
  for (int64_t first = 0; first < outputs; first += height) {
    const int64_t count = std::min(height, outputs - first);
    multiply_panel(context, rounded_to, x, rows(context, first, count).t(),
                   {y.tensor.narrow(1, first, count), y.accumulate}, input_in_fp8);
  }
}

void WeightMatrix::backward(Context& context, const Tensor& y_gradient, const Destination& x_gradient,
                            std::span<const Addend> addends) const {
  if (!addends.empty())
    return multiply_with_addends(context, *this, Direction::backward, y_gradient, addends, x_gradient);
  const QuantType rounded_to = rounding(context, Direction::backward);
  const int64_t height = rows_at_once(context, *this, rounded_to);
  // The sum over panels is accumulated in fp32, and rounded to 16 bits only at the end.
  const Tensor sums = height < outputs ? converted(context, x_gradient.tensor, DType::f32) : x_gradient.tensor;
  for (int64_t first = 0; first < outputs; first += height) {
    const int64_t count = std::min(height, outputs - first);
    multiply_panel(context, rounded_to, y_gradient.narrow(1, first, count), rows(context, first, count),
                   {sums, x_gradient.accumulate || first > 0}, input_in_fp8);
  }
  copy(context, sums, x_gradient.tensor);
}

void WeightMatrix::forward_with_bias(Context& context, const Tensor& x, const Tensor& bias, const Tensor& y) const {
  const bool is_plain = quant_type == QuantType::none && rounding(context, Direction::forward) == QuantType::none;
  if (is_plain && try_matmul_with_bias(context, x, stored.t(), bias, y)) return;
  forward(context, x, {y});
  add(context, y, bias);
}

void WeightMatrix::own_gradient(Context& context, const Tensor& y_gradient, const Tensor& x,
                                const Destination& gradient) const {
  multiply_panel(context, rounding(context, Direction::backward), y_gradient.t(), x, gradient);
}

}  // namespace braid::ops
