#pragma once

#include "backend/comm/comm.h"
#include "checkpoint/safetensors/safetensors.h"

namespace braid::model {

// Rank 0 could not write. Every rank throws this at the same point, so later collectives still match.
class WriteFailed : public RunError {
 public:
  using RunError::RunError;
};

// Every rank calls this. Rank 0 runs `write`, which produces the tensors in order, and the others send their shards.
void write_in_lockstep(comm::Comm& everyone, const std::vector<checkpoint::TensorToWrite>& tensors,
                       const std::function<void(const std::vector<checkpoint::TensorToWrite>&)>& write);

}  // namespace braid::model
