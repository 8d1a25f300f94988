#pragma once

#include "base/random.h"
#include "checkpoint/safetensors/stored_tensor.h"

namespace braid::engine {

// What a model's tensors hold before any training: what the files have, and else a function of the seed, the tensor's
// name and each element's own index, whoever asks.
struct InitialWeights {
  const ops::Context& context;
  const ModelSpec& model;
  const checkpoint::StoredTensors& stored;
  RandomKey seed;

  // Fills a flat tensor on the device with the elements from `begin` on.
  void read(const TensorSpec& tensor, int64_t begin, const Tensor& into) const;

 private:
  void read_row_norms(const std::string& matrix, int64_t first_row, const Tensor& into) const;
};

}  // namespace braid::engine
