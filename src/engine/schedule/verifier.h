#pragma once

#include <span>

#include "engine/schedule/program.h"

namespace braid::engine {

// Lanes as they are, or at their worst: a GPU that loads a kernel or frees memory first waits for all its streams.
enum class Streams { overlapping, one_at_a_time };

// The first fault in a step, in words, or nothing if it is sound. `programs` has each rank's.
//
// A fault is a read of what is not there, a buffer that is lost or never freed, a gradient that misses the norm,
// collectives that ranks disagree on, or a deadlock. A collective, or a unit with an all-to-all inside, is taken to end
// only when all its ranks are in it, and a send only when it is received.
std::optional<std::string> find_fault(std::span<const Program* const> programs, const ModelSpec& model,
                                      const Mesh& mesh, Streams streams = Streams::overlapping);

}  // namespace braid::engine
