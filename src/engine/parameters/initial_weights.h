#pragma once

#include "base/random.h"
#include "checkpoint/safetensors/stored_tensor.h"

namespace braid::engine {

// The initial values of a model's tensors. They come from the model's files if present. Otherwise they depend only on
// the seed, the tensor's name and the element's index, so they are the same under any sharding.
struct InitialWeights {
  const ops::Context& context;
  const ModelSpec& model;
  const checkpoint::StoredTensors& stored;
  RandomKey seed;

  // Fills the flat device tensor `into` with the tensor's elements from `begin` on.
  void read(const TensorSpec& tensor, int64_t begin, const Tensor& into) const;

 private:
  void read_row_norms(const std::string& matrix, int64_t first_row, const Tensor& into) const;
};

}  // namespace braid::engine
