#pragma once

#include <functional>
#include <span>

#include "checkpoint/safetensors/stored_tensor.h"

namespace braid::checkpoint {

// Reads only the header.
StoredTensors read_safetensors(const Path& path);

struct TensorToWrite {
  std::string name;
  Shape shape;
  std::function<void(const TensorSink&)> produce;  // called when its turn comes
  bool exact = false;  // in fp32, whatever the others are in. Such tensors go first, so that they are aligned
};

using ByteSink = std::function<void(std::string_view next)>;

// The bytes of a file of these tensors, with the values that they have each time it is produced.
class SafetensorsImage {
 public:
  SafetensorsImage(std::vector<TensorToWrite> tensors, DType dtype);

  int64_t bytes() const { return std::ssize(header_) + data_bytes_; }
  void produce(const ByteSink& sink) const;

 private:
  std::vector<TensorToWrite> tensors_;
  DType dtype_;
  std::string header_;
  int64_t data_bytes_ = 0;
};

// And syncs it.
void write_safetensors(const Path& path, std::span<const TensorToWrite> tensors, DType dtype);

// A model's weights: model.safetensors, or the shards that its index lists.
bool has_model_weights(const Path& folder);
StoredTensors read_model_weights(const Path& folder);
void write_model_weights(const Path& folder, std::span<const TensorToWrite> tensors, DType dtype,
                         int64_t shard_bytes = 5'000'000'000);

}  // namespace braid::checkpoint
