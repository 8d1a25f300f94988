#pragma once

#include "backend/device/context.h"
#include "base/specs/model_spec.h"
#include "model/specs/gguf_map.h"
#include "model/specs/model_config.h"

namespace braid::gguf {

// How llama.cpp stores one of a model's tensors. Exports apply this, and reading a file undoes it.
struct FileForm {
  // For example, model.layers.3.mlp.up_proj.bias is blk.3.ffn_up.bias. A tensor that is stored in halves has two names.
  std::vector<std::string> names;
  Shape shape;              // of each of those
  int64_t outputs_dim = 0;  // along which it is halved
  // If defined, the file has the tensor's rows or columns in this order.
  Tensor row_order{};
  Tensor column_order{};
  // llama.cpp's norms have no offset, so it is added to their weights.
  double offset = 0;
  bool is_log_of_decay = false;  // the file has -exp() of it

  int64_t parts() const { return std::ssize(names); }
  // Returns the values of the file's tensor `part`, given all of the model's tensor in fp32, which it may overwrite.
  Tensor values_of(int64_t part, Tensor values) const;
};

FileForm file_form(const TensorSpec& tensor, const model::ModelConfig& config, const model::GgufMap& map);

}  // namespace braid::gguf
