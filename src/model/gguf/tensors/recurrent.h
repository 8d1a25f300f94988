#pragma once

#include "model/gguf/file/metadata.h"
#include "model/gguf/tensors/file_form.h"

// How llama.cpp stores recurrent layers: their sizes, and the tensors that it wants in another form.
namespace braid::gguf {

// Returns the keys of the model's recurrent layers, without the architecture's prefix.
Metadata recurrent_keys(const model::ModelConfig& config);

// Returns llama.cpp's name for a scan's own weight, such as A_log, or nothing for any other.
std::optional<std::string> scan_weight_name(const TensorSpec& tensor);

// These change only the tensors of recurrent layers.
Shape shape_in_file(const TensorSpec& tensor, const model::ModelConfig& config);
void order_value_heads(FileForm& form, const TensorSpec& tensor, const model::ModelConfig& config);

}  // namespace braid::gguf
