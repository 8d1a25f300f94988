#include "model/layers/residual.h"

#include <ranges>

#include "backend/ops/rows.h"

namespace braid::nn {

Tensor Residual::forward(const Pass& pass, const Tensor& x) const {
  Tensor stream = x;
  Tensor pending;  // the latest branch's output, which has yet to be added to the stream
  for (const Branch& branch : branches) {
    const bool is_last = &branch == &branches.back();
    if (is_last && ends_on_scored_rows) {
      stream = ops::gather_rows(pass.context, stream, pass.batch.scored_rows);
      if (pending.defined()) pending = ops::gather_rows(pass.context, pending, pass.batch.scored_rows);
    }
    Pass branch_pass =
        (is_last && ends_on_scored_rows ? pass.on_scored_rows() : pass).with_only_saving(pass.only_saves && is_last);
    // A norm adds the stream to the pending output in its own pass.
    Tensor input;
    if (branch.norm) {
      input = branch.norm.forward(pass, stream, pending, branch_pass.place_for_fp8());
    } else if (pending.defined()) {
      ops::add(pass.context, pending, stream);
    }
    if (pending.defined()) stream = pending;
    pending = branch.layer->forward(branch_pass, branch.norm ? input : stream);
  }
  if (!pass.only_saves) ops::add(pass.context, pending, stream);
  return pending;
}

Tensor Residual::backward(const Pass& pass, const Tensor& gradient) const {
  Tensor stream = gradient;
  for (const Branch& branch : branches | std::views::reverse) {
    const bool is_on_scored_rows = ends_on_scored_rows && &branch == &branches.back();
    const Tensor input_gradient = branch.layer->backward(is_on_scored_rows ? pass.on_scored_rows() : pass, stream);
    if (branch.norm) {
      branch.norm.backward(pass, input_gradient, stream);
    } else {
      ops::add(pass.context, input_gradient, stream);
    }
    stream = is_on_scored_rows ? pass.batch.spread_scored_rows(pass.context, input_gradient) : input_gradient;
  }
  return stream;
}

}  // namespace braid::nn
