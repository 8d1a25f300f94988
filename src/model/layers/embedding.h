#pragma once

#include "model/layers/token_rows.h"

namespace braid::nn {

// Token ids in, rows out.
struct Embedding final : Layer {
  Param table;
  TokenRows token_rows;
  int64_t padding_id = -1;  // as in transformers, a lookup of this row gives it no gradient

  Tensor forward(const Pass& pass, const Tensor& tokens) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

}  // namespace braid::nn
