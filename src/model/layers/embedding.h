#pragma once

#include "model/layers/token_rows.h"

namespace braid::nn {

// Maps token ids to their embeddings.
struct Embedding final : Layer {
  Param table;
  TokenRows token_rows;
  int64_t padding_id = -1;  // as in transformers, looking up this id gives its row no gradient

  Tensor forward(const Pass& pass, const Tensor& tokens) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

}  // namespace braid::nn
