#pragma once

#include "engine/optimizer/adamw.h"
#include "engine/parameters/param_store.h"

namespace braid::engine {

// Updates offloaded groups one slice at a time: the inbound stream reads the next slice while the outbound stream
// writes the previous one. With the optimizer offloaded, the update runs on the CPU. State that is already on the tier
// where the update runs is not copied.
void update_offloaded(ops::Context& context, const ParamStore& store, std::span<const int> groups,
                      const AdamW& optimizer, double norm, comm::World& world);

}  // namespace braid::engine
