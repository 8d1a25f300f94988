#pragma once

#include "model/layers/token_rows.h"
#include "model/layers/unit.h"

namespace braid::nn {

// Maps the batch's token ids to hidden states.
struct Embedding final : Unit {
  Param table;
  TokenRows token_rows;
  int64_t padding_id = -1;  // as in transformers, looking up this id gives its row no gradient
  double scale = 1;         // as in transformers, it is rounded to the precision of the activations
  int64_t streams = 1;      // each residual stream starts as a copy of the embedding

  NamedTensors forward(const Pass& pass, const NamedTensors& /*inputs*/) const override;
  NamedTensors backward(const Pass& pass, const NamedTensors& gradients) const override;
};

}  // namespace braid::nn
