#pragma once

#include "base/json_fwd.h"
#include "checkpoint/safetensors/stored_tensor.h"

namespace braid::gguf {

// Returns a GGUF file's tensors, with the names, shapes and order that transformers gives them. It reads only the
// header. `config` is the one that the header describes, and a tensor that does not fit it is an InputError.
checkpoint::StoredTensors stored_tensors(const Path& path, const Json& config);

}  // namespace braid::gguf
