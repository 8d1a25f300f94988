#include "plan/choices.h"

#include "engine/layout/layout.h"

namespace braid::plan {
namespace {

constexpr int64_t kMaxStages = 16;
constexpr std::array kSwitches{&config::Options::recompute, &config::Options::recompute_attention,
                               &config::Options::tiled_mlp, &config::Options::tiled_vocabulary};
constexpr std::array kOffloads{&config::Options::offload_activations, &config::Options::offload_optimizer,
                               &config::Options::offload_params};

using Count = std::optional<int64_t>;

config::Options with_option(config::Options layout, auto option, const auto& value) {
  layout.*option = value;
  return layout;
}

// Returns "unset", which is the default, and then the divisors of `whole` from 2 to `max_count`.
std::vector<Count> unset_and_divisors(int64_t whole, int64_t max_count) {
  std::vector<Count> counts{std::nullopt};
  for (int64_t count = 2; count <= std::min(whole, max_count); ++count) {
    if (whole % count == 0) counts.emplace_back(count);
  }
  return counts;
}

// Replaces each layout in which `option` is unset with one copy for each candidate value.
void expand(std::vector<config::Options>& layouts, Count config::Options::* option, const auto& values_for) {
  std::vector<config::Options> expanded;
  for (const config::Options& layout : layouts) {
    const std::vector<Count> values = layout.*option ? std::vector{layout.*option} : values_for(layout);
    for (const Count value : values) expanded.push_back(with_option(layout, option, value));
  }
  layouts = std::move(expanded);
}

// Turns `option` on in `layout`. Returns false if the user has ruled it out.
bool turn_on(const Problem& problem, std::optional<bool> config::Options::* option, config::Options& layout) {
  const bool needs_recompute = option == &config::Options::recompute_attention;
  if (problem.options.*option == false || (needs_recompute && problem.options.recompute == false)) return false;
  layout.*option = true;
  if (needs_recompute) layout.recompute = true;
  return true;
}

// Returns the tiers that can be offloaded to. On CPU, offloading to the host saves no memory.
std::vector<std::string> offload_tiers(const Problem& problem) {
  std::vector<std::string> tiers;
  if (!problem.machine.on_cpu()) tiers.emplace_back("host");
  if (problem.machine.disk_bytes > 0) tiers.emplace_back("disk");
  return tiers;
}

}  // namespace

std::vector<config::Options> parallel_configs(const Problem& problem, bool search_all) {
  const config::Options& given = problem.options;
  const int ranks = problem.ranks();
  const int64_t node = problem.machine.ranks_per_node;
  const bool quantises = given.zero_quantized_weights || given.zero_quantized_gradients;
  const bool may_regroup =
      search_all || !(given.zero || given.shard_size || given.zero_hpz_partition_size || quantises);
  const auto stage_ranks = [&](const config::Options& layout) { return ranks / layout.pipeline_stages.value_or(1); };
  const auto unset_or_node = [&](bool helps) {
    return helps && node > 1 ? std::vector<Count>{{}, node} : std::vector<Count>{{}};
  };

  std::vector<config::Options> layouts{given};
  if (may_regroup)
    expand(layouts, &config::Options::pipeline_stages,
           [&](const config::Options&) { return unset_and_divisors(ranks, kMaxStages); });
  expand(layouts, &config::Options::sequence_parallel, [&](const config::Options& layout) {
    return unset_and_divisors(stage_ranks(layout), problem.pretrained->config.query_heads);
  });
  const ModelSpec& model = problem.pretrained->model.spec;
  if (may_regroup && model.experts > 0) {
    expand(layouts, &config::Options::expert_parallel, [&](const config::Options& layout) {
      return unset_and_divisors(std::gcd(stage_ranks(layout), model.experts), model.experts);
    });
  }
  // ZeRO-0 is not tried: it communicates as much as ZeRO-1, which is the default, and needs more memory.
  if (!quantises && given.zero_hpz_partition_size <= 1) {
    expand(layouts, &config::Options::zero, [&](const config::Options& layout) {
      return stage_ranks(layout) > 1 ? std::vector<Count>{{}, 2, 3} : std::vector<Count>{{}};
    });
  }
  if (may_regroup) {
    expand(layouts, &config::Options::shard_size,
           [&](const config::Options& layout) { return unset_or_node(stage_ranks(layout) > node); });
    expand(layouts, &config::Options::zero_hpz_partition_size, [&](const config::Options& layout) {
      return unset_or_node(layout.zero == 3 && layout.shard_size.value_or(stage_ranks(layout)) > node);
    });
  }
  std::erase_if(layouts,
                [&](const config::Options& layout) { return !engine::layout_problems(layout, ranks, &model).empty(); });
  return layouts;
}

std::vector<int64_t> micro_batch_sizes(const Problem& problem) {
  if (problem.options.micro_batch_tokens) return {*problem.options.micro_batch_tokens};
  const int64_t usual = engine::default_micro_batch_tokens(problem.machine.on_cpu());
  return {usual, 2 * usual, usual / 2, 4 * usual, usual / 4, 8 * usual, usual / 16};
}

std::vector<config::Options> leaner_layouts(const Problem& problem, const config::Options& layout) {
  std::vector<config::Options> leaner;
  for (const auto option : kSwitches) {
    if (layout.*option == true) continue;
    config::Options changed = layout;
    const bool allowed = turn_on(problem, option, changed);
    if (allowed) leaner.push_back(changed);
  }
  for (const auto option : kOffloads) {
    if (layout.*option != problem.options.*option) leaner.push_back(with_option(layout, option, "auto"));
    for (const std::string& tier : offload_tiers(problem)) {
      if (problem.options.*option == "auto" && layout.*option != tier)
        leaner.push_back(with_option(layout, option, tier));
    }
  }
  return leaner;
}

std::vector<config::Options> faster_layouts(const Problem& problem, const config::Options& layout) {
  const config::Options& given = problem.options;
  std::vector<config::Options> faster;
  for (const auto option : kSwitches) {
    if (layout.*option == given.*option) continue;
    config::Options& changed = faster.emplace_back(layout);
    changed.*option = given.*option;
    if (option != &config::Options::recompute) continue;
    changed.recompute_blocks = given.recompute_blocks;
    changed.recompute_attention = given.recompute_attention;
  }
  for (const auto option : kOffloads) {
    if (layout.*option == given.*option) continue;
    faster.push_back(with_option(layout, option, given.*option));
    if (layout.*option == "disk" && !problem.machine.on_cpu()) faster.push_back(with_option(layout, option, "host"));
  }
  if (layout.pipeline_stages > 1 && !layout.pipeline_interleave &&
      2 * *layout.pipeline_stages <= std::ssize(problem.pretrained->model.units))
    faster.push_back(with_option(layout, &config::Options::pipeline_interleave, 2));
  return faster;
}

config::Options leanest_layout(const Problem& problem, config::Options layout, const std::string& tier) {
  for (const auto option : kSwitches) turn_on(problem, option, layout);
  for (const auto option : kOffloads) {
    if (problem.options.*option == "auto" && std::ranges::count(offload_tiers(problem), tier) > 0)
      layout.*option = tier;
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
