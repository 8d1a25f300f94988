#pragma once

#include <functional>
#include <span>

#include "state/stored_tensor.h"

namespace braid {

// Reads the header, and checks that it accounts for every byte of the file exactly once.
StoredTensors read_safetensors(const Path& path);

struct TensorToWrite {
  std::string name;
  Shape shape;
  std::function<void(const TensorSink&)> produce;  // called when its turn comes
};

// Writes and syncs the file, and returns its Hash.
std::string write_safetensors(const Path& path, std::span<const TensorToWrite> tensors, DType dtype);

// A model's weights: model.safetensors, or the shards that its index lists.
bool has_model_weights(const Path& folder);
StoredTensors read_model_weights(const Path& folder);
void write_model_weights(const Path& folder, std::span<const TensorToWrite> tensors, DType dtype,
                         int64_t shard_bytes = 5'000'000'000);

}  // namespace braid
