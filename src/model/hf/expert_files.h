#pragma once

#include "checkpoint/safetensors/stored_tensor.h"
#include "model/architectures/builder.h"

// A model here has one tensor for a projection of all a layer's experts, [experts, outputs, inputs], and likewise for
// each half of its adapter. Files have them in other ways.
namespace braid::model {

// Those that a tensor of three dimensions is, or adapts.
ExpertMatrices matrices_of(const TensorSpec& tensor, const ModelConfig& config);

// Gives a model's tensors the names and shapes that they have here. They may be fused already.
void fuse_expert_weights(checkpoint::StoredTensors& stored, const ModelConfig& config);
// Likewise an adapter's, which PEFT has saved for fused experts, or for each apart.
void fuse_expert_adapters(checkpoint::StoredTensors& stored, const ModelConfig& config, const AdapterConfig& adapter);

// A tensor of a file, which is a run of the elements of one of the model's.
struct FilePart {
  std::string name;
  Shape shape;
  int64_t begin = 0;
  bool experts_last = false;  // the file has the first dimension as its last: PEFT's order for B

  int64_t end() const { return begin + element_count(shape); }
};

// With a matrix for each expert and projection, as the models are published, and as transformers saves them.
std::vector<FilePart> parts_in_model_files(const TensorSpec& tensor, const ModelConfig& config);
FilePart part_in_adapter_file(const TensorSpec& tensor, const ModelConfig& config, const AdapterConfig& adapter);

}  // namespace braid::model
