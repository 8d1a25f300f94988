#pragma once

#include "backend/comm/comm.h"
#include "base/json_fwd.h"
#include "checkpoint/safetensors/stored_tensor.h"

namespace braid::checkpoint {

// For each file's name, a hash of the names and bytes of its tensors. Every rank calls this, and reads its share.
Json hash_weight_files(const StoredTensors& stored, comm::Comm& everyone);

// One hash for all the files, which does not depend on how the tensors are sharded among them.
std::string hash_of_all(const Json& weight_files);

}  // namespace braid::checkpoint
