#include "model/layers/residual.h"

#include <ranges>

#include "backend/ops/rows.h"

namespace braid::nn {

Tensor Residual::forward(const Pass& pass, const Tensor& x) const {
  // A branch's output is added to the residual stream inside the next branch's fused norm.
  Tensor stream = x;
  Tensor pending;
  for (const Branch& branch : branches) {
    const Tensor normed = branch.norm.forward(pass, stream, pending);
    if (pending.defined()) stream = pending;
    pending = branch.layer->forward(pass.with_only_saving(pass.only_saves && &branch == &branches.back()), normed);
  }
  if (!pass.only_saves) ops::add(pass.context, pending, stream);
  return pending;
}

Tensor Residual::backward(const Pass& pass, const Tensor& gradient) const {
  Tensor stream = gradient;
  for (const Branch& branch : branches | std::views::reverse) {
    stream = branch.norm.backward(pass, branch.layer->backward(pass, stream), stream);
  }
  return stream;
}

}  // namespace braid::nn
