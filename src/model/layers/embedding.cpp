#include "model/layers/embedding.h"

#include "backend/ops/rows.h"

namespace braid::nn {

NamedTensors Embedding::forward(const Pass& pass, const NamedTensors& /*inputs*/) const {
  const Tensor& tokens = pass.batch.tokens;
  const Tensor embeddings = pass.params.matrix(table).picked_rows(pass.context, tokens);
  if (token_rows) token_rows.replace_embeddings(pass, tokens, embeddings);
  if (scale != 1) ops::scale(pass.context, embeddings, ops::rounded_to_precision(pass.context, scale));
  if (streams == 1) return {{kHiddenStates, embeddings}};
  return {{kHiddenStates, ops::cloned(pass.context, embeddings.unsqueeze(1).expand({-1, streams, -1})).flatten(1)}};
}

NamedTensors Embedding::backward(const Pass& pass, const NamedTensors& gradients) const {
  Tensor gradient = gradients.at(kHiddenStates);
  if (streams > 1) gradient = ops::sum_heads(pass.context, gradient.unflatten(1, {streams, table.shape[1]})).squeeze(1);
  if (scale != 1) {
    gradient = ops::cloned(pass.context, gradient);
    ops::scale(pass.context, gradient, ops::rounded_to_precision(pass.context, scale));
  }
  if (token_rows) {
    token_rows.embeddings_backward(pass, pass.batch.tokens, gradient, padding_id);
  } else {
    ops::scatter_rows(pass.context, gradient, pass.batch.tokens, pass.params.gradient(table), padding_id);
  }
  return {};
}

}  // namespace braid::nn
