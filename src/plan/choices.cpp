#include "plan/choices.h"

#include "engine/layout/layout.h"

namespace braid::plan {
namespace {

constexpr int64_t kMostStages = 16;
constexpr std::array kSwitches{&config::Options::recompute, &config::Options::recompute_attention,
                               &config::Options::tiled_mlp, &config::Options::tiled_vocabulary};
constexpr std::array kOffloads{&config::Options::offload_activations, &config::Options::offload_optimizer,
                               &config::Options::offload_params};

using Count = std::optional<int64_t>;

// Unset, which is the plain choice, and then the divisors of `whole`.
std::vector<Count> unset_or_dividing(int64_t whole, int64_t most) {
  std::vector<Count> counts{std::nullopt};
  for (int64_t count = 2; count <= std::min(whole, most); ++count) {
    if (whole % count == 0) counts.emplace_back(count);
  }
  return counts;
}

// Replaces each layout with one for each of its values, if the option is open.
void branch(std::vector<config::Options>& layouts, Count config::Options::* option, const auto& values_for) {
  std::vector<config::Options> more;
  for (const config::Options& layout : layouts) {
    for (const Count value : layout.*option ? std::vector{layout.*option} : values_for(layout))
      more.emplace_back(layout).*option = value;
  }
  layouts = std::move(more);
}

// False if the user has ruled it out.
bool turn_on(const Problem& problem, std::optional<bool> config::Options::* option, config::Options& layout) {
  const bool needs_recompute = option == &config::Options::recompute_attention;
  if (problem.options.*option == false || (needs_recompute && problem.options.recompute == false)) return false;
  layout.*option = true;
  if (needs_recompute) layout.recompute = true;
  return true;
}

// A CPU saves nothing on the host.
std::vector<std::string> tiers_of(const Problem& problem) {
  std::vector<std::string> tiers;
  if (!problem.machine.on_cpu()) tiers.emplace_back("host");
  if (problem.machine.disk_bytes > 0) tiers.emplace_back("disk");
  return tiers;
}

}  // namespace

std::vector<config::Options> arrangements(const Problem& problem, bool freely) {
  const config::Options& given = problem.options;
  const int ranks = problem.ranks();
  const int64_t node = problem.machine.ranks_per_node;
  const bool quantises = given.zero_quantized_weights || given.zero_quantized_gradients;
  const bool regroups = freely || !(given.zero || given.shard_size || given.zero_hpz_partition_size || quantises);
  const auto stage_ranks = [&](const config::Options& layout) { return ranks / layout.pipeline_stages.value_or(1); };
  const auto unset_or_node = [&](bool helps) {
    return helps && node > 1 ? std::vector<Count>{{}, node} : std::vector<Count>{{}};
  };

  std::vector<config::Options> layouts{given};
  if (regroups)
    branch(layouts, &config::Options::pipeline_stages,
           [&](const config::Options&) { return unset_or_dividing(ranks, kMostStages); });
  branch(layouts, &config::Options::sequence_parallel, [&](const config::Options& layout) {
    return unset_or_dividing(stage_ranks(layout), problem.pretrained->config.query_heads);
  });
  const ModelSpec& model = problem.pretrained->model.spec;
  if (regroups && model.experts > 0) {
    branch(layouts, &config::Options::expert_parallel, [&](const config::Options& layout) {
      return unset_or_dividing(std::gcd(stage_ranks(layout), model.experts), model.experts);
    });
  }
  // Stage 0 sends as much as stage 1, which is the plain choice, and holds more.
  if (!quantises && given.zero_hpz_partition_size <= 1) {
    branch(layouts, &config::Options::zero, [&](const config::Options& layout) {
      return stage_ranks(layout) > 1 ? std::vector<Count>{{}, 2, 3} : std::vector<Count>{{}};
    });
  }
  if (regroups) {
    branch(layouts, &config::Options::shard_size,
           [&](const config::Options& layout) { return unset_or_node(stage_ranks(layout) > node); });
    branch(layouts, &config::Options::zero_hpz_partition_size, [&](const config::Options& layout) {
      return unset_or_node(layout.zero == 3 && layout.shard_size.value_or(stage_ranks(layout)) > node);
    });
  }
  std::erase_if(layouts,
                [&](const config::Options& layout) { return !engine::layout_problems(layout, ranks, &model).empty(); });
  return layouts;
}

std::vector<int64_t> micro_batch_sizes(const Problem& problem) {
  if (problem.options.micro_batch_tokens) return {*problem.options.micro_batch_tokens};
  const int64_t usual = engine::usual_micro_batch_tokens(problem.machine.on_cpu());
  return {usual, 2 * usual, usual / 2, 4 * usual, usual / 4, 8 * usual, usual / 16};
}

std::vector<config::Options> leaner_layouts(const Problem& problem, const config::Options& layout) {
  std::vector<config::Options> leaner;
  for (const auto option : kSwitches) {
    if (config::Options changed = layout; layout.*option != true && turn_on(problem, option, changed))
      leaner.push_back(changed);
  }
  for (const auto option : kOffloads) {
    if (layout.*option != problem.options.*option) leaner.emplace_back(layout).*option = "auto";
    for (const std::string& tier : tiers_of(problem)) {
      if (problem.options.*option == "auto" && layout.*option != tier) leaner.emplace_back(layout).*option = tier;
    }
  }
  return leaner;
}

std::vector<config::Options> quicker_layouts(const Problem& problem, const config::Options& layout) {
  const config::Options& given = problem.options;
  std::vector<config::Options> quicker;
  for (const auto option : kSwitches) {
    if (layout.*option == given.*option) continue;
    config::Options& changed = quicker.emplace_back(layout);
    changed.*option = given.*option;
    if (option != &config::Options::recompute) continue;
    changed.recompute_blocks = given.recompute_blocks;
    changed.recompute_attention = given.recompute_attention;
  }
  for (const auto option : kOffloads) {
    if (layout.*option == given.*option) continue;
    quicker.emplace_back(layout).*option = given.*option;
    if (layout.*option == "disk" && !problem.machine.on_cpu()) quicker.emplace_back(layout).*option = "host";
  }
  if (layout.pipeline_stages > 1 && !layout.pipeline_interleave &&
      2 * *layout.pipeline_stages <= std::ssize(problem.pretrained->model.units))
    quicker.emplace_back(layout).pipeline_interleave = 2;
  return quicker;
}

config::Options leanest_layout(const Problem& problem, config::Options layout, const std::string& tier) {
  for (const auto option : kSwitches) turn_on(problem, option, layout);
  for (const auto option : kOffloads) {
    if (problem.options.*option == "auto" && std::ranges::count(tiers_of(problem), tier) > 0) layout.*option = tier;
  }
  return layout;
}

bool offloads_to_disk(const config::Options& layout) {
  return std::ranges::any_of(kOffloads, [&](auto option) { return layout.*option == "disk"; });
}

int distance_between(const config::Options& a, const config::Options& b) {
  const auto differing = [&](const auto& options) {
    return static_cast<int>(std::ranges::count_if(options, [&](auto option) { return a.*option != b.*option; }));
  };
  constexpr std::array kCounts{&config::Options::zero,
                               &config::Options::shard_size,
                               &config::Options::zero_hpz_partition_size,
                               &config::Options::pipeline_stages,
                               &config::Options::pipeline_interleave,
                               &config::Options::sequence_parallel,
                               &config::Options::expert_parallel,
                               &config::Options::micro_batch_tokens};
  return differing(kCounts) + differing(kSwitches) + differing(kOffloads);
}

config::Options with_layout_filled_in(config::Options layout, const Strategy& strategy) {
  const Mesh& mesh = strategy.mesh;
  layout.zero = strategy.zero;
  layout.shard_size = mesh.shard_size;
  layout.zero_hpz_partition_size = layout.zero_hpz_partition_size.value_or(1);
  layout.pipeline_stages = mesh.stages;
  layout.pipeline_interleave = strategy.chunks() / mesh.stages;
  layout.sequence_parallel = mesh.sequence;
  layout.expert_parallel = mesh.experts;
  for (const auto option : kSwitches) layout.*option = (layout.*option).value_or(false);
  for (const auto option : kOffloads) {
    if (layout.*option == "auto") layout.*option = "none";
  }
  return layout;
}

}  // namespace braid::plan
