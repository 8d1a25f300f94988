#pragma once

#include <span>

#include "engine/schedule/program.h"

namespace braid::engine {

// Whether streams overlap, as usual, or run one at a time. That is the worst case: a GPU that loads a kernel or frees
// memory first synchronises all its streams.
enum class Streams { overlapping, one_at_a_time };

// Describes the first fault in a step, or returns nothing if it has none. `programs` holds one program for each rank.
//
// A fault is a read of an unwritten or released buffer, a buffer that is lost or never freed, a gradient left out of
// the norm, collectives that differ between ranks, or a deadlock. A collective, or a unit that contains an all-to-all,
// is assumed to finish only when all its ranks have entered it, and a send only when it is received.
std::optional<std::string> find_fault(std::span<const Program* const> programs, const ModelSpec& model,
                                      const Mesh& mesh, Streams streams = Streams::overlapping);

}  // namespace braid::engine
