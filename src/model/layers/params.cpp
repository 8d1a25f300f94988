#include "model/layers/params.h"

#include "backend/ops/rows.h"
#include "base/error.h"

namespace braid::nn {
namespace {

Tensor view_of(const Param& param, const Tensor& flat) {
  if (param.quant_type != QuantType::none)
    return flat.narrow(0, quantized_bytes(param.quant_type, param.offset),
                       quantized_bytes(param.quant_type, element_count(param.shape)));
  if (param.shape.size() > 2) return flat.narrow(0, param.offset, element_count(param.shape)).view(param.shape);
  // A single as_strided call, since decoding one token makes hundreds of these views.
  const int64_t strides[] = {param.shape.back(), 1};
  return flat.as_strided(param.shape, at::IntArrayRef(strides).slice(2 - param.shape.size()),
                         flat.storage_offset() + param.offset);
}

}  // namespace

Param Param::narrowed(int64_t first, int64_t count) const {
  if (!*this) return {};
  Param part = *this;
  part.offset += first * (element_count(shape) / shape[0]);
  part.shape[0] = count;
  return part;
}

void Params::take_back() {
  weights_.clear();
  gradients_.clear();
}

void Params::restart_gradients(int group) {
  written_.erase(written_.lower_bound({group, 0}), written_.lower_bound({group + 1, 0}));
}

Tensor Params::weight(const Param& param) const {
  if (!param) return {};
  const auto group = weights_.find(param.group);
  expect(group != weights_.end(), "a unit uses only the groups that it names");
  return view_of(param, group->second);
}

ops::WeightMatrix Params::matrix(const Param& param, ops::Roundings roundings) const {
  roundings.to_int8 = roundings.to_int8 && !param.trainable;
  return {weight(param), param.quant_type, param.shape[0], param.shape[1], roundings};
}

ops::Destination Params::gradient(const Param& param) {
  if (!param.trainable) return {};
  const auto group = gradients_.find(param.group);
  expect(group != gradients_.end(), "gradients are written only where the program says so");
  const bool first_write = written_.emplace(param.group, param.offset).second;
  return {view_of(param, group->second.tensor), group->second.accumulate || !first_write};
}

Tensor Params::gradient_sums(ops::Context& context, const Param& param) {
  const ops::Destination destination = gradient(param);
  if (destination && !destination.accumulate) ops::clear(context, destination.tensor);
  return destination.tensor;
}

}  // namespace braid::nn
