#pragma once

#include "engine/optimizer/adamw.h"
#include "engine/parameters/param_store.h"

namespace braid::engine {

// Updates offloaded groups a slice at a time: the inbound lane reads the next while the outbound one writes the last.
// With the optimizer offloaded, the CPU does the arithmetic. What already lies where that happens is not copied.
void update_offloaded(ops::Context& context, const ParamStore& store, std::span<const int> groups,
                      const AdamW& optimizer, double norm, comm::World& world);

}  // namespace braid::engine
