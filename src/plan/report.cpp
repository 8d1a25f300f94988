#include "plan/report.h"

#include <fmt/ranges.h>

#include "base/log.h"

namespace braid::plan {
namespace {

constexpr PerTier<const char*> kTierNames{{"device", "host", "disk"}};
constexpr std::array kKinds{
    std::pair{"weights", &MemoryBreakdown::weights},     std::pair{"gradients", &MemoryBreakdown::gradients},
    std::pair{"optimizer", &MemoryBreakdown::optimizer}, std::pair{"activations", &MemoryBreakdown::activations},
    std::pair{"buffers", &MemoryBreakdown::buffers},     std::pair{"snapshots", &MemoryBreakdown::snapshots},
    std::pair{"runtime", &MemoryBreakdown::runtime}};

std::string in_seconds(double seconds) {
  return seconds < 60 ? fmt::format("{:.3g} s", seconds) : log::duration(seconds);
}

std::string savings_line(const Estimate& estimate) {
  const Strategy& strategy = estimate.strategy;
  std::vector<std::string> parts;
  if (const auto blocks = estimate.layout.recompute_blocks; strategy.recompute) {
    parts.push_back(fmt::format("recomputing {}{}{}", blocks ? fmt::format("{} of the blocks", *blocks) : "every block",
                                blocks && strategy.mesh.stages > 1 ? " of each stage" : "",
                                strategy.savings.recompute_attention ? " with attention" : ""));
  }
  if (strategy.savings.tiled_mlp) parts.emplace_back("tiling the MLPs");
  if (strategy.savings.tiled_vocabulary) parts.emplace_back("tiling the vocabulary");
  for (const Tier tier : {Tier::host, Tier::disk}) {
    std::vector<const char*> offloaded;
    if (strategy.activations == tier) offloaded.push_back("activations");
    if (strategy.optimizer == tier) offloaded.push_back("optimizer");
    if (strategy.params == tier) offloaded.push_back("weights");
    if (!offloaded.empty())
      parts.push_back(fmt::format("offloading the {} to the {}", fmt::join(offloaded, ", "), kTierNames[tier]));
  }
  if (!strategy.gathers_for_generation) parts.emplace_back("fetching the weights anew for each generated token");
  return parts.empty() ? "" : fmt::format("Memory is saved by {}.\n", fmt::join(parts, "; "));
}

std::string memory_table(const Problem& problem, const Estimate& estimate) {
  const PerTier<const char*> headings{{problem.machine.on_cpu() ? "RAM" : "GPU", "RAM", "Disk"}};
  const PerTier<Limit> limits = problem.limits(estimate.strategy.mesh);
  std::string table;
  const auto add_row = [&](std::string_view name, const auto& cell) {
    table += fmt::format("  {:<12}", name);
    for (const Tier tier : kTiers) {
      if (estimate.memory[tier].total() > 0) table += fmt::format("{:>12}", cell(tier));
    }
    table += '\n';
  };
  add_row("A rank", [&](Tier tier) { return headings[tier]; });
  for (const auto& [name, kind] : kKinds) {
    add_row(name,
            [&](Tier tier) { return estimate.memory[tier].*kind > 0 ? log::bytes(estimate.memory[tier].*kind) : "-"; });
  }
  add_row("peak", [&](Tier tier) { return log::bytes(estimate.memory[tier].total()); });
  add_row("limit", [&](Tier tier) { return log::bytes(limits[tier].bytes); });
  return table;
}

int64_t balanced_peak_bytes(const Problem& problem, const Estimate& estimate) {
  return Estimator(problem, false).estimate(estimate.layout).memory[Tier::device].total();
}

std::string experts_line(const Problem& problem, const Estimate& estimate) {
  if (problem.pretrained->model.spec.experts == 0) return "";
  if (estimate.strategy.mesh.experts == 1)
    return "Experts: each rank runs them all, so their loads do not move the peak.\n";
  return fmt::format(
      "Experts: that peak is the worst case, in which all tokens choose one rank's. Balanced, it is {}.\n",
      log::bytes(balanced_peak_bytes(problem, estimate)));
}

std::string prefixes_line(const Estimate& estimate) {
  if (estimate.shared_prefix_share < 0.01) return "";
  return fmt::format("Shared prefixes: computing each once saves about {:.0f}% of the tokens.\n",
                     100 * estimate.shared_prefix_share);
}

std::string traffic_line(const Estimate& estimate) {
  std::vector<std::string> parts;
  for (const auto& [bytes, where] : {std::pair{estimate.sent_inside_nodes, "inside its node"},
                                     std::pair{estimate.sent_across_nodes, "to other nodes"},
                                     std::pair{estimate.offload_bytes[Tier::host], "to and from the host"},
                                     std::pair{estimate.offload_bytes[Tier::disk], "to and from the disk"}}) {
    if (bytes > 0) parts.push_back(fmt::format("{} {}", log::bytes(bytes), where));
  }
  return fmt::format("Traffic: {}.\n",
                     parts.empty() ? "none" : fmt::format("in a step a rank moves {}", fmt::join(parts, ", ")));
}

}  // namespace

std::string describe_ranks(const Strategy& strategy) {
  const Mesh& mesh = strategy.mesh;
  if (mesh.ranks == 1) return "";
  std::string axes;
  if (mesh.data_ranks() < mesh.ranks)
    axes = fmt::format(" ({} pipeline x {} data x {} sequence)", mesh.stages, mesh.data_ranks(), mesh.sequence);
  std::string text = fmt::format("{} ranks{} under ZeRO-{}", mesh.ranks, axes, strategy.zero);
  if (mesh.shard_size > 1 && mesh.shard_size < mesh.stage_ranks())
    text += fmt::format(" in groups of {}", mesh.shard_size);
  if (strategy.node_copy) text += fmt::format(" with a copy on each {}", mesh.size(Axis::shard));
  if (mesh.experts > 1) text += fmt::format(", with the experts partitioned over {} ranks", mesh.experts);
  return text;
}

std::string summarise(const Problem& problem, const Estimate& estimate) {
  const int64_t on_disk = estimate.memory[Tier::disk].total();
  return fmt::format(
      "{}Expect a peak of {} a rank ({}){}, and {} a step.", prefixes_line(estimate) + savings_line(estimate),
      log::bytes(estimate.memory[Tier::device].total()), problem.limits(estimate.strategy.mesh)[Tier::device].reason,
      on_disk > 0 ? fmt::format(", {} on disk", log::bytes(on_disk)) : "", in_seconds(estimate.step_seconds));
}

std::string plan_page(const Problem& problem, const Estimate& estimate) {
  const Strategy& strategy = estimate.strategy;
  const std::string ranks = describe_ranks(strategy);
  const int64_t tokens = problem.rows.rows() * problem.rows.mean_tokens;
  return fmt::format(
      "{} on {}, in {}.\nLayout: {}, {} tokens at a time.\n{}\n{}\n{}Pipeline bubble: {:.0f}%.\n"
      "Time: {} for a step of {} of {} tokens, or {:.0f} tokens a second.\n{}",
      problem.config.model_name, problem.machine.name, name_of(strategy.precision), ranks.empty() ? "one rank" : ranks,
      *estimate.layout.micro_batch_tokens, savings_line(estimate), memory_table(problem, estimate),
      experts_line(problem, estimate) + prefixes_line(estimate) + traffic_line(estimate),
      100 * estimate.bubble_fraction, in_seconds(estimate.step_seconds), log::counted(problem.rows.rows(), "row"),
      problem.rows.mean_tokens, tokens / estimate.step_seconds,
      problem.machine.on_cpu() ? "" : "These figures are unchecked: Braid has not yet run on a real GPU.\n");
}

Json plan_metrics(const Problem& problem, const Estimate& estimate) {
  Json metrics{{"fits", estimate.fits()},
               {"peak_memory_bytes", estimate.memory[Tier::device].total()},
               {"step_seconds", estimate.step_seconds}};
  if (!problem.machine.on_cpu()) metrics["unchecked"] = true;
  if (problem.pretrained->model.spec.experts > 0)
    metrics["balanced_peak_memory_bytes"] = balanced_peak_bytes(problem, estimate);
  const PerTier<Limit> limits = problem.limits(estimate.strategy.mesh);
  int64_t model_state = 0;
  for (const Tier tier : kTiers) {
    Json& of_tier = metrics["memory"][kTierNames[tier]];
    for (const auto& [name, kind] : kKinds) of_tier[name] = estimate.memory[tier].*kind;
    of_tier.update({{"needed", estimate.needed[tier]}, {"limit", limits[tier].bytes}});
    model_state += estimate.memory[tier].model_state();
  }
  metrics["model_state_bytes"] = model_state;
  metrics["pipeline_bubble"] = estimate.bubble_fraction;
  metrics["shared_prefix_share"] = estimate.shared_prefix_share;
  metrics["traffic_bytes"] = {{"inside_nodes", std::llround(estimate.sent_inside_nodes)},
                              {"across_nodes", std::llround(estimate.sent_across_nodes)},
                              {"host", std::llround(estimate.offload_bytes[Tier::host])},
                              {"disk", std::llround(estimate.offload_bytes[Tier::disk])}};
  return metrics;
}

}  // namespace braid::plan
