#include "plan/from_options.h"

#include "config/options.h"
#include "engine/from_options.h"

namespace braid::plan {

PlanConfig plan_config(const config::Options& options) {
  return {.model_name = options.model,
          .layout = engine::layout_config(options),
          .step = engine::step_config(options),
          .batch_size = *options.global_batch_size,
          .steps_per_rollout = options.num_iterations.value_or(1),
          .memory_limit = options.memory_limit.bytes,
          .host_memory_limit = options.host_memory_limit.bytes,
          .has_offload_dir = !options.offload_dir.empty(),
          .snapshot_steps = options.snapshot_steps};
}

MeasureConfig measure_config(const config::Options& options) {
  return {.engine = engine::engine_config(options),
          .threads = options.threads,
          .has_offload_dir = !options.offload_dir.empty()};
}

}  // namespace braid::plan
