#include "model/layers/embedding.h"

#include "backend/ops/rows.h"

namespace braid::nn {

Tensor Embedding::forward(const Pass& pass, const Tensor& tokens) const {
  pass.saved.push(tokens);
  Tensor embeddings = ops::gather_rows(pass.context, pass.params.weight(table), tokens);
  if (token_rows) token_rows.replace_embeddings(pass, tokens, embeddings);
  return embeddings;
}

Tensor Embedding::backward(const Pass& pass, const Tensor& gradient) const {
  const Tensor tokens = pass.saved.pop();
  if (token_rows) {
    token_rows.embeddings_backward(pass, tokens, gradient, padding_id);
  } else {
    ops::scatter_rows(pass.context, gradient, tokens, pass.params.gradient(table), padding_id);
  }
  return {};
}

}  // namespace braid::nn
