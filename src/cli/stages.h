#pragma once

#include "cli/commands.h"
#include "cli/worker.h"
#include "model/hf/pretrained.h"

namespace braid::cli {

// Runs `work` in this process or, with pipeline_stages, in one worker for each stage. Only the last stage prints.
ExitStatus run_in_stages(const config::Settings& settings, const RankWork& work);

// Opens the model as open_for_inference does, and refuses more pipeline stages than the model can have.
model::Pretrained open_for_stages(const config::Options& options, const comm::World& world);

inline bool is_last(const comm::World& world) {
  return world.rank() + 1 == world.size();
}

}  // namespace braid::cli
