#pragma once

#include "backend/comm/comm.h"
#include "base/json_fwd.h"
#include "checkpoint/safetensors/stored_tensor.h"

namespace braid::checkpoint {

// Returns a hash of the tensors' names and bytes for each file name. A collective call: each rank reads its share.
Json hash_weight_files(const StoredTensors& stored, comm::Comm& everyone);

// One hash for all the files, which does not depend on how the tensors are sharded among them.
std::string combined_weight_hash(const Json& weight_files);

}  // namespace braid::checkpoint
