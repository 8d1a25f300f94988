#pragma once

#include "checkpoint/safetensors/safetensors.h"
#include "model/hf/pretrained.h"

// An export has the towers that were not trained, such as a vision encoder, exactly as they were stored, so that it
// still loads as the wrapper's class.
namespace braid::model {

// These return `tensors`, in their order, with the towers' tensors among them. `dtype` is the file's.
std::vector<checkpoint::TensorToWrite> with_towers(std::vector<checkpoint::TensorToWrite> tensors, DType dtype,
                                                   const Pretrained& pretrained);
std::vector<checkpoint::TensorToWrite> with_adapter_of_towers(std::vector<checkpoint::TensorToWrite> tensors,
                                                              DType dtype, const Pretrained& pretrained);

// Whether a tensor of the model is among those, and so is not exported from the model.
bool passes_through(const Pretrained& pretrained, const GroupSpec& group, const TensorSpec& tensor);

// PEFT matches target_modules in the towers too. This makes the config skip what the adapter has no tensors for.
void exclude_towers(Json& adapter_config, const Pretrained& pretrained);

// Throws an InputError if the adapter changes a tower, since a merge would lose that change.
void check_towers_are_unchanged(const Pretrained& pretrained);

}  // namespace braid::model
