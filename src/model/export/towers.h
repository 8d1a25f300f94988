#pragma once

#include "checkpoint/safetensors/safetensors.h"
#include "model/hf/pretrained.h"

// A wrapper's towers, such as a vision encoder, are neither loaded nor trained. An export has their tensors exactly as
// they were stored, so that it still loads as the wrapper's class.
namespace braid::model {

// These return `tensors`, in their order, with the towers' tensors among them. `dtype` is the file's.
std::vector<checkpoint::TensorToWrite> with_towers(std::vector<checkpoint::TensorToWrite> tensors, DType dtype,
                                                   const Pretrained& pretrained);
std::vector<checkpoint::TensorToWrite> with_adapter_of_towers(std::vector<checkpoint::TensorToWrite> tensors,
                                                              DType dtype, const Pretrained& pretrained);

// PEFT matches target_modules in the towers too. Unless the adapter has tensors there, this makes its config skip them.
void exclude_towers(Json& adapter_config, const Pretrained& pretrained);

// Throws an InputError if the adapter changes a tower, since a merge would lose that change.
void check_towers_are_unchanged(const Pretrained& pretrained);

}  // namespace braid::model
