#include "nn/embedding.h"

#include "ops/rows.h"

namespace braid {

Tensor Embedding::forward(const Pass& pass, const Tensor& tokens) const {
  pass.stash.push(tokens);
  return ops::gather_rows(pass.context, pass.params.weight(table), tokens);
}

Tensor Embedding::backward(const Pass& pass, const Tensor& gradient) const {
  ops::scatter_rows(pass.context, gradient, pass.stash.pop(), pass.params.gradient(table), padding_id);
  return {};
}

}  // namespace braid
