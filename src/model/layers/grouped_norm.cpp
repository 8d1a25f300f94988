#include "model/layers/grouped_norm.h"

#include "backend/ops/rows.h"

namespace braid::nn {

Tensor GroupedNorm::forward(const Pass& pass, const Tensor& x) const {
  if (groups == 1) return ops::rms_norm(pass.context, x, whole.weight(pass));
  Tensor normed = pass.context.activations(x.sizes());
  for (int64_t group = 0; group < groups; ++group) {
    ops::copy(pass.context, ops::rms_norm(pass.context, part_of(x, group), norm_of(group).weight(pass)),
              part_of(normed, group));
  }
  return normed;
}

void GroupedNorm::backward(const Pass& pass, const Tensor& gradient, const Tensor& x, const Tensor& residual) const {
  for (int64_t group = 0; group < groups; ++group) {
    const RmsNorm own = norm_of(group);
    ops::rms_norm_backward(pass.context, part_of(gradient, group), part_of(x, group), own.weight(pass),
                           pass.params.gradient(own.scale), part_of(residual, group));
  }
}

RmsNorm GroupedNorm::norm_of(int64_t group) const {
  const int64_t width = whole.size() / groups;
  return {whole.scale.narrowed(group * width, width), whole.epsilon, whole.offset};
}

Tensor GroupedNorm::part_of(const Tensor& rows, int64_t group) const {
  const int64_t width = whole.size() / groups;
  return rows.defined() ? rows.narrow(1, group * width, width) : Tensor();
}

}  // namespace braid::nn
