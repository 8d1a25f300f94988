#pragma once

#include "checkpoint/safetensors/stored_tensor.h"
#include "model/specs/architecture.h"

// Braid names a tensor as transformers names the parameter, which is not always its name in a model's files.
namespace braid::model {

// Gives the tensors of a file their parameters' names.
void rename_to_modules(checkpoint::StoredTensors& stored, const Architecture& architecture);
std::string name_in_files(std::string name, const Architecture& architecture);

// Removes the tensors of the architecture's towers from `stored`, and returns them.
checkpoint::StoredTensors take_towers(checkpoint::StoredTensors& stored, const Architecture& architecture);

}  // namespace braid::model
