#pragma once

#include "core/dtype.h"
#include "core/mesh.h"
#include "core/model_spec.h"

namespace braid {

// How a step is laid out. Of these, only the two types can change its result by more than rounding.
struct Strategy {
  Mesh mesh;  // under ZeRO-0 its shard size is 1
  int zero = 0;
  bool recompute = false;
  DType precision = DType::f32;
  DType gradient_type = DType::f32;
};

// How long a rank has a group's whole buffer.
enum class Lifetime {
  run,   // the store holds it, with the rank's shard inside it
  step,  // made at its first use in a step
  use,   // made for one forward or backward
};

// All that the ZeRO stages differ in. The optimizer's state is always a shard.
struct Placement {
  int shards = 1;
  int64_t shard_elements = 0;
  Lifetime weights = Lifetime::run;
  Lifetime gradients = Lifetime::run;

  int64_t whole_elements() const { return shards * shard_elements; }
};

Placement place(const GroupSpec& group, const Strategy& strategy);

}  // namespace braid
