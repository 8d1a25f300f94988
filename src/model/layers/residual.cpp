#include "model/layers/residual.h"

#include <ranges>

#include "backend/ops/rows.h"

namespace braid::nn {

Tensor Residual::forward(const Pass& pass, const Tensor& x) const {
  Tensor stream = x;
  Tensor pending;  // the latest branch's output, which has yet to be added to the stream
  for (const Branch& branch : branches) {
    // A norm adds the stream to the pending output in its own pass.
    Tensor input;
    if (branch.norm) {
      input = branch.norm.forward(pass, stream, pending);
    } else if (pending.defined()) {
      ops::add(pass.context, pending, stream);
    }
    if (pending.defined()) stream = pending;
    const Pass branch_pass = pass.with_only_saving(pass.only_saves && &branch == &branches.back());
    pending = branch.layer->forward(branch_pass, branch.norm ? input : stream);
  }
  if (!pass.only_saves) ops::add(pass.context, pending, stream);
  return pending;
}

Tensor Residual::backward(const Pass& pass, const Tensor& gradient) const {
  Tensor stream = gradient;
  for (const Branch& branch : branches | std::views::reverse) {
    const Tensor input_gradient = branch.layer->backward(pass, stream);
    if (branch.norm) {
      branch.norm.backward(pass, input_gradient, stream);
    } else {
      ops::add(pass.context, input_gradient, stream);
    }
    stream = input_gradient;
  }
  return stream;
}

}  // namespace braid::nn
