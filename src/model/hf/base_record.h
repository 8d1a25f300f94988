#pragma once

#include "backend/comm/comm.h"
#include "model/hf/pretrained.h"

// An adapter or a checkpoint is valid only on the base model that it was trained on. Both record that base's contents,
// and a different base is refused unless --base-model names it.
namespace braid::model {

// Sets the source's base_hash, unless it is already known. Every rank calls this, and reads its share of the weights.
void hash_base(ModelSource& source, comm::Comm& everyone);

// Returns the contents of braid_base.json for an adapter of this model.
Json record_of_base(const Pretrained& pretrained);

// Compares the base with what the source's adapter or checkpoint records. `stored` must not hold the checkpoint's own
// weights yet.
void check_base(Pretrained& pretrained);

}  // namespace braid::model
