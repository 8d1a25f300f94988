#pragma once

#include <functional>

#include "base/files.h"
#include "base/specs/model_spec.h"
#include "model/gguf/file/metadata.h"
#include "model/gguf/tensor_type.h"

namespace braid::gguf {

// Takes a tensor's values in order, some whole rows at a time.
using RowSink = std::function<void(std::span<const float> rows)>;

struct FileTensor {
  std::string name;
  Shape shape;  // outermost dimension first, as in ATen
  const TensorType* type;
  std::function<void(const TensorType& type, const RowSink&)> produce;
};

// Writes and syncs a GGUF version 3 file, one tensor at a time, and returns its size.
int64_t write_gguf(const Path& path, const Metadata& metadata, const std::vector<FileTensor>& tensors);

}  // namespace braid::gguf
