#include "engine/layout/layout.h"

#include <limits>

#include <fmt/ranges.h>

#include "base/log.h"
#include "engine/schedule/pipeline.h"

namespace braid::engine {
namespace {

// The layout's parallelism degrees, with their defaults. They must divide one another.
struct ParallelSizes {
  ParallelSizes(const LayoutConfig& layout, int ranks)
      : stages(layout.pipeline_stages.value_or(1)),
        interleave(layout.pipeline_interleave.value_or(1)),
        sequence(layout.sequence_parallel.value_or(1)),
        shards(layout.shard_size.value_or(layout.zero == 0 ? 1 : std::max<int64_t>(ranks / stages, 1))),
        hpz_partition(layout.zero_hpz_partition_size.value_or(1)) {}

  int64_t stages;
  int64_t interleave;
  int64_t sequence;
  int64_t shards;
  int64_t hpz_partition;
};

// Returns the divisor of `total` that is nearest to `wanted` and at least `least`. A tie goes to the smaller one.
int64_t nearest_divisor(int64_t wanted, int64_t total, int64_t least = 1) {
  int64_t nearest = total;
  for (int64_t divisor = total - 1; divisor >= least; --divisor) {
    if (total % divisor == 0 && std::abs(divisor - wanted) <= std::abs(nearest - wanted)) nearest = divisor;
  }
  return nearest;
}

bool quantises_collectives(const LayoutConfig& layout) {
  return layout.zero_quantized_weights || layout.zero_quantized_gradients;
}

// Never returns more stages than were asked for, since the model may not be known yet.
int64_t nearest_stages(const LayoutConfig& layout, int ranks, int64_t units) {
  const int64_t asked = layout.pipeline_stages.value_or(1);
  int64_t stages = std::min<int64_t>({asked, units, ranks});
  while (ranks % stages != 0 || (stages != asked && stages > 1 && stages == ranks && quantises_collectives(layout)))
    --stages;
  return stages;
}

// Checks each parallelism degree in turn, against the corrected values of those before it.
std::vector<std::string> size_problems(const LayoutConfig& layout, int ranks, const ModelSpec* model) {
  const int64_t units = model != nullptr ? std::ssize(model->units) : std::numeric_limits<int>::max();
  std::vector<std::string> problems;
  std::vector<std::string> flags;
  const auto check_size = [&](std::string name, std::optional<int64_t> given, int64_t nearest,
                              const std::string& rule) {
    if (!given) return nearest;
    if (*given != nearest) problems.push_back(fmt::format("{} is {}, and {}", name, *given, rule));
    std::ranges::replace(name, '_', '-');
    flags.push_back(fmt::format("--{} {}", name, nearest));
    return nearest;
  };
  const ParallelSizes asked(layout, ranks);
  const std::string model_has = fmt::format("the model has {} units: its embedding, blocks and head", units);
  const int64_t stages =
      check_size("pipeline_stages", layout.pipeline_stages, nearest_stages(layout, ranks, units),
                 asked.stages > units ? model_has : fmt::format("must divide the number of ranks, {}", ranks));
  check_size("pipeline_interleave", layout.pipeline_interleave,
             stages == 1 ? 1 : std::min(asked.interleave, units / stages),
             stages == 1 ? "needs several pipeline_stages"
                         : fmt::format("each of {} stages needs as many units, but {}", stages, model_has));

  const int64_t stage_ranks = ranks / stages;
  const std::string divide_stage =
      fmt::format("must divide the number of ranks{}, {}", stages > 1 ? " in a stage" : "", stage_ranks);
  check_size("sequence_parallel", layout.sequence_parallel, nearest_divisor(asked.sequence, stage_ranks), divide_stage);
  const int64_t experts = model != nullptr ? model->experts : stage_ranks;
  check_size("expert_parallel", layout.expert_parallel,
             experts == 0 ? 1 : nearest_divisor(layout.expert_parallel.value_or(1), std::gcd(stage_ranks, experts)),
             experts == 0
                 ? "the model has no experts"
                 : divide_stage + (model != nullptr ? fmt::format(", and that of the experts, {}", experts) : ""));
  if (layout.zero != 0) {
    const int64_t wanted = layout.shard_size.value_or(stage_ranks);
    const int64_t shards = check_size(
        "shard_size", layout.shard_size,
        nearest_divisor(wanted, stage_ranks, wanted > 1 && quantises_collectives(layout) ? 2 : 1), divide_stage);
    check_size("zero_hpz_partition_size", layout.zero_hpz_partition_size, nearest_divisor(asked.hpz_partition, shards),
               fmt::format("must divide the number of shards, {}", shards));
  }
  if (!problems.empty())
    problems.push_back(fmt::format("The nearest layout that works on these ranks is {}", fmt::join(flags, " ")));
  return problems;
}

}  // namespace

std::vector<std::string> layout_problems(const LayoutConfig& layout, int ranks, const ModelSpec* model) {
  const ParallelSizes sizes(layout, ranks);
  std::vector<std::string> problems = size_problems(layout, ranks, model);
  if (!problems.empty()) return problems;
  const auto refuse_if_no_effect = [&](const char* name, bool is_used, bool shards_nothing) {
    if (!is_used || !shards_nothing) return;
    problems.push_back(fmt::format("{} has no effect with {}, which shards nothing", name,
                                   layout.zero == 0 ? "zero 0" : "one rank to a copy of the weights"));
  };
  refuse_if_no_effect("shard_size", sizes.shards > 1, layout.zero == 0);
  refuse_if_no_effect("zero_hpz_partition_size", sizes.hpz_partition > 1, layout.zero == 0);
  refuse_if_no_effect("zero_quantized_weights", layout.zero_quantized_weights, sizes.shards == 1);
  refuse_if_no_effect("zero_quantized_gradients", layout.zero_quantized_gradients, sizes.shards == 1);
  return problems;
}

void warn_of_ineffective_layout(const LayoutConfig& layout, int ranks) {
  const ParallelSizes sizes(layout, ranks);
  const int64_t stage_ranks = ranks / sizes.stages;
  if (layout.shard_size == 1 && layout.zero != 0 && stage_ranks > 1)
    log::warn("shard_size is 1, so nothing is sharded, as with zero 0");
  if (layout.zero > 0 && stage_ranks == 1)
    log::warn("zero has nothing to divide: {} one rank", ranks > 1 ? "each stage has" : "there is");
  if (sizes.hpz_partition == 1) return;
  if (sizes.hpz_partition == sizes.shards) {
    log::warn("zero_hpz_partition_size is the number of shards, so there is no second copy to keep");
  } else if (layout.zero.value_or(3) < 3) {
    log::warn(
        "below zero 3 no second copy is needed, and zero_hpz_partition_size only sets which ranks exchange first");
  }
}

int64_t data_ranks(const LayoutConfig& layout, int ranks) {
  const ParallelSizes sizes(layout, ranks);
  return std::max<int64_t>(1, ranks / sizes.stages / sizes.sequence);
}

data::PackingOptions sharing_on(const Mesh& mesh, int rank, data::RowCost cost) {
  return {.rank = mesh.data_index(rank),
          .ranks = mesh.data_ranks(),
          .cost = cost,
          .rounds = mesh.stages > 1 ? micro_batches_at_once(mesh) : 1};
}

Strategy choose_strategy(const LayoutConfig& layout, const StepConfig& step, DType precision, int ranks,
                         int ranks_per_node, std::span<const int64_t> unit_costs) {
  const ParallelSizes sizes(layout, ranks);
  Strategy strategy{.mesh = {.ranks = ranks},
                    .recompute = layout.recompute.value_or(layout.recompute_blocks.has_value()),
                    .node_copy = sizes.hpz_partition > 1 && sizes.hpz_partition < sizes.shards,
                    .savings = {.recompute_attention = layout.recompute_attention.value_or(false),
                                .tiled_mlp = layout.tiled_mlp.value_or(false),
                                .tiled_vocabulary = layout.tiled_vocabulary.value_or(false),
                                .cce_filter = step.cce_filter},
                    .activations = layout.offload_activations.value_or(Tier::device),
                    .optimizer = layout.offload_optimizer.value_or(Tier::device),
                    .params = layout.offload_params.value_or(Tier::device),
                    .gathers_for_generation = layout.gather_for_generation.value_or(true),
                    .scoring = step.scoring,
                    .keeps_reference = step.keeps_reference,
                    .precision = precision,
                    .gradient_type = step.gradient_type,
                    .moment_type = step.moment_type,
                    .int8_weights = layout.zero_quantized_weights,
                    .int4_gradients = layout.zero_quantized_gradients};
  if (layout.recompute_blocks) strategy.recompute_blocks = static_cast<int>(*layout.recompute_blocks);
  Mesh& mesh = strategy.mesh;
  mesh.stages = sizes.stages;
  mesh.sequence = sizes.sequence;
  mesh.experts = layout.expert_parallel.value_or(1);
  mesh.shard_size = sizes.shards;
  const int64_t node_group_size = strategy.node_copy ? sizes.hpz_partition : ranks_per_node;
  if (node_group_size > 1 && sizes.shards % node_group_size == 0) mesh.shard_nodes = sizes.shards / node_group_size;

  const bool zero_plus_plus = sizes.hpz_partition > 1 || quantises_collectives(layout);
  const int default_zero_stage = mesh.stage_ranks() > 1 ? 1 : 0;
  strategy.zero = layout.zero.value_or(zero_plus_plus ? 3 : default_zero_stage);
  if (mesh.stages > 1) strategy.cuts = cut_by_cost(unit_costs, mesh.stages, sizes.stages * sizes.interleave);
  return strategy;
}

}  // namespace braid::engine
