#include <numeric>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/hardware.h"
#include "config/exporters.h"
#include "config/yaml.h"
#include "engine/from_options.h"
#include "engine/layout/layout.h"
#include "launch/from_options.h"
#include "model/source/from_options.h"
#include "model/specs/architecture.h"
#include "plan/search.h"
#include "train/resolve.h"

namespace braid::cli {
namespace {

// Returns the rank count to write the file for. A cluster's file may be written on a laptop, so unless the user gives a
// count, it is as many as the layout needs.
config::RankCount ranks_for_file(const config::Settings& settings, bool is_described) {
  const config::Options& options = settings.options();
  const config::RankCount here = count_ranks(settings);
  if (is_described || launch::requested_ranks(options) || options.nnodes || options.to == "accelerate" ||
      engine::layout_problems(engine::layout_config(options), here.ranks, nullptr).empty())
    return here;
  int64_t ranks_per_stage = 2;
  for (const auto& count :
       {options.sequence_parallel, options.expert_parallel, options.shard_size, options.zero_hpz_partition_size})
    ranks_per_stage = std::min<int64_t>(std::lcm(ranks_per_stage, count.value_or(1)), 1 << 15);
  const int64_t ranks = ranks_per_stage * std::min<int64_t>(options.pipeline_stages.value_or(1), 1 << 15);
  return {ranks, ranks};
}

// Sets `layout.zero` to the fastest ZeRO stage that fits, using no feature that the other tool lacks.
void choose_zero_stage(config::Options& layout, const config::Settings& settings,
                       const std::optional<plan::Machine>& described, config::RankCount count) {
  const train::PreparedJob prepared = train::prepare_job_for_planning(settings, count.ranks);
  plan::Problem problem =
      problem_on(prepared, described ? *described : local_machine(settings.options()), described.has_value());
  engine::LayoutConfig& asked = problem.config.layout;
  asked.pipeline_stages = asked.sequence_parallel = asked.expert_parallel = asked.zero_hpz_partition_size = 1;
  asked.tiled_mlp = false;
  asked.offload_activations = asked.offload_params = Tier::device;
  const bool offloads = layout.offload_optimizer == "host";
  if (!offloads) asked.offload_optimizer = Tier::device;
  std::optional<plan::Estimate> best;
  for (int zero = offloads ? 1 : 0; zero <= 3; ++zero) {
    if (zero == 1 && layout.to == "accelerate") continue;
    asked.zero = zero;
    asked.shard_size = zero == 0 ? 1 : count.ranks;
    plan::Estimate estimate = plan::choose_layout(problem);
    if (estimate.fits() && (!best || estimate.step_seconds < best->step_seconds)) best = std::move(estimate);
  }
  layout.zero = best ? best->layout.zero : 3;
  if (!best) {
    log::warn("no stage fits {} without offloading, so this is zero 3; braid plan shows what would",
              problem.machine.name);
  } else {
    log::note("zero is {}, the fastest that fits {}{}.", *layout.zero, problem.machine.name,
              best->strategy.recompute ? " with the trainer's gradient_checkpointing" : "");
  }
}

std::string block_class_of(const config::Options& options) {
  if (options.model.empty()) return "";
  const model::ModelRequest request = model::model_request(options);
  std::optional<model::ModelSource> source = model::recipe_model(request);
  if (!source) source = model::find_model(request, hub::Files::without_weights);
  const std::string_view name = model::config_of(*source).architecture->class_name;
  return fmt::format("{}DecoderLayer", name.substr(0, name.rfind("ForCausalLM")));
}

std::string for_other_tool(const config::Settings& settings, const std::optional<plan::Machine>& described,
                           config::RankCount count) {
  config::Options layout = config::expressible_options(settings, count);
  const bool offloads = layout.offload_optimizer == "host";
  if (!layout.zero && count.ranks > 1 && !layout.model.empty()) choose_zero_stage(layout, settings, described, count);
  if (!layout.zero) layout.zero = count.ranks > 1 || offloads ? 2 : 0;
  if (check_mi300x_mesh(described, layout, count))
    log::note("Start it with NCCL_MIN_NCHANNELS=32, as it uses part of the MI300X mesh.");
  if (layout.to == "deepspeed") return config::to_deepspeed(layout);
  if (layout.precision == "auto")
    layout.precision =
        described ? described->precision : name_of(ops::choose_precision(engine::device_request(layout)));
  return config::to_accelerate(layout, count, block_class_of(layout));
}

}  // namespace

ExitStatus config(const config::Settings& settings) {
  const config::Options& options = settings.options();
  const std::optional<plan::Machine> described = described_hardware(settings);
  const config::RankCount count = ranks_for_file(settings, described.has_value());
  train::check_training_settings(settings, count.ranks);
  config::Options resolved = train::with_default_values(options, count.ranks, options.lora_r > 0);
  // With packing, the batch size depends on the data, so it gets no default here.
  if (options.packing) resolved.global_batch_size = options.global_batch_size;
  if (options.to == "braid") {
    fmt::print("{}", options.sources ? config::with_sources(settings, resolved) : config::to_yaml(settings));
    return kDone;
  }
  fmt::print("{}", for_other_tool(settings, described, count));
  if (options.sources) log::line(config::with_sources(settings, resolved));
  return kDone;
}

}  // namespace braid::cli
