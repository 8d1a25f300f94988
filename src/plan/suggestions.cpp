#include "plan/suggestions.h"

#include <bit>
#include <variant>

#include <fmt/ranges.h>

#include "base/arithmetic.h"
#include "base/log.h"
#include "engine/layout/costs.h"
#include "engine/layout/layout.h"
#include "plan/search.h"

namespace braid::plan {
namespace {

// A field of the layout that the planner chooses if its flag is auto.
struct LayoutFlag {
  template <typename Value>
  using Field = std::optional<Value> LayoutConfig::*;

  std::string_view name;
  std::variant<Field<int64_t>, Field<bool>, Field<Tier>> field;

  bool is_set_in(const LayoutConfig& layout) const {
    return std::visit([&](auto member) { return (layout.*member).has_value(); }, field);
  }
  void reset_in(LayoutConfig& layout) const {
    std::visit([&](auto member) { (layout.*member).reset(); }, field);
  }
};

constexpr std::array kLayoutFlags{
    LayoutFlag{"--zero", &LayoutConfig::zero},
    LayoutFlag{"--shard-size", &LayoutConfig::shard_size},
    LayoutFlag{"--zero-hpz-partition-size", &LayoutConfig::zero_hpz_partition_size},
    LayoutFlag{"--pipeline-stages", &LayoutConfig::pipeline_stages},
    LayoutFlag{"--pipeline-interleave", &LayoutConfig::pipeline_interleave},
    LayoutFlag{"--sequence-parallel", &LayoutConfig::sequence_parallel},
    LayoutFlag{"--expert-parallel", &LayoutConfig::expert_parallel},
    LayoutFlag{"--micro-batch-tokens", &LayoutConfig::micro_batch_tokens},
    LayoutFlag{"--recompute", &LayoutConfig::recompute},
    LayoutFlag{"--recompute-blocks", &LayoutConfig::recompute_blocks},
    LayoutFlag{"--recompute-attention", &LayoutConfig::recompute_attention},
    LayoutFlag{"--tiled-mlp", &LayoutConfig::tiled_mlp},
    LayoutFlag{"--tiled-vocabulary", &LayoutConfig::tiled_vocabulary},
    LayoutFlag{"--offload-activations", &LayoutConfig::offload_activations},
    LayoutFlag{"--offload-optimizer", &LayoutConfig::offload_optimizer},
    LayoutFlag{"--offload-params", &LayoutConfig::offload_params},
    LayoutFlag{"--max-sequences", &LayoutConfig::max_sequences},
    LayoutFlag{"--gather-for-generation", &LayoutConfig::gather_for_generation},
};

bool is_mostly_images(const Problem& problem) {
  return problem.pretrained->tuning.tower.load.share() > 0.5;
}

class Suggestions {
 public:
  explicit Suggestions(const Problem& problem) : problem_(problem) {}

  void try_higher_limits(const Estimate& nearest) {
    Problem changed = problem_;
    std::vector<std::string> flags;
    const auto raise = [&](const char* flag, int64_t& limit, Tier tier) {
      if (limit == 0 || limit >= nearest.needed[tier]) return;
      limit = round_up(nearest.needed[tier], 1 << 20);
      flags.push_back(fmt::format("{} {}MiB", flag, limit >> 20));
    };
    raise("--memory-limit", changed.config.memory_limit, Tier::device);
    raise("--host-memory-limit", changed.config.host_memory_limit, Tier::host);
    offer(changed, flags);
  }

  // Looks for a small set of layout options to reset to auto, by resetting all and then restoring each in turn.
  void try_freeing_layout_options() {
    std::vector<LayoutFlag> freed;
    for (const LayoutFlag& flag : kLayoutFlags) {
      if (flag.is_set_in(problem_.config.layout)) freed.push_back(flag);
    }
    const auto without = [&](const std::vector<LayoutFlag>& reset) {
      Problem changed = problem_;
      for (const LayoutFlag& flag : reset) flag.reset_in(changed.config.layout);
      return changed;
    };
    if (freed.empty() || !is_feasible(without(freed))) return;
    for (size_t index = freed.size(); index-- > 0;) {
      std::vector<LayoutFlag> fewer = freed;
      fewer.erase(fewer.begin() + index);
      if (is_feasible(without(fewer))) freed = fewer;
    }
    std::vector<std::string> flags;
    std::ranges::transform(freed, std::back_inserter(flags),
                           [](const LayoutFlag& flag) { return fmt::format("{} auto", flag.name); });
    offer(without(freed), flags);
  }

  // Searches upward from short completions, since long ones are slow to estimate.
  void try_shorter_completions() {
    const engine::GenerationLoad& load = *problem_.rollout;
    const auto cut_to = [&](int64_t length) {
      Problem changed = problem_;
      changed.rollout->answer_tokens = length;
      changed.rows =
          data::RowProfile(load.longest_prompt, load.prompts, {}).with_completions(load.answers_each, length);
      return changed;
    };
    int64_t length = 16;
    while (2 * length < load.answer_tokens && is_feasible(cut_to(2 * length))) length *= 2;
    if (length < load.answer_tokens) offer(cut_to(length), {fmt::format("--max-completion-length {}", length)});
  }

  void try_shorter_rows() {
    Problem changed = problem_;
    const data::RowCost cost = engine::measure_row_cost(*problem_.pretrained, problem_.ranks());
    const int64_t longest = std::max(problem_.rows.longest[0], problem_.eval_rows ? problem_.eval_rows->longest[0] : 0);
    const auto cut_to = [&](int64_t length) {
      // Text is split into chunks, so a few long rows may come to fill a whole batch.
      const int64_t rows = std::max(problem_.rows.rows(), problem_.config.batch_size);
      changed.rows = data::RowProfile(problem_.rows.rows_per_prompt * length, rows, cost);
      changed.rows.rows_per_prompt = problem_.rows.rows_per_prompt;
      if (changed.eval_rows) changed.eval_rows = changed.rows;
      if (changed.mismatched_rows) changed.mismatched_rows = changed.rows;
      return changed;
    };
    // An image is never cut, so a row that is too short for it would be dropped.
    const int64_t shortest = std::max<int64_t>(128, 2 * problem_.pretrained->tuning.tower.load.largest_view);
    if (is_mostly_images(problem_) || longest <= shortest || !is_feasible(cut_to(shortest))) return;
    for (auto length = static_cast<int64_t>(std::bit_floor<uint64_t>(longest - 1)); length >= shortest; length /= 2) {
      const bool offered = offer(cut_to(length), {fmt::format("--max-length {}", length)});
      if (offered) return;
    }
  }

  void try_smaller_state() {
    const model::Pretrained& pretrained = *problem_.pretrained;
    model::Tuning tuning = pretrained.tuning;
    std::vector<std::string> flags;
    const auto offer_tuning = [&](std::string flag) {
      const model::Pretrained other = retuned(pretrained, tuning);
      Problem changed = problem_;
      changed.pretrained = &other;
      flags.push_back(std::move(flag));
      return offer(changed, flags);
    };
    if (!tuning.adapter) {
      Problem low_precision = problem_;
      low_precision.config.step.moment_type = MomentType::int8;
      low_precision.config.step.gradient_type = DType::bf16;
      offer(low_precision, {"--optimizer-state-dtype int8 --grad-accum-dtype bf16 (lossy)"});
      tuning = model::lora(16);
      tuning.tower = pretrained.tuning.tower;
      const bool lora_fits = offer_tuning("--lora-r 16");
      if (lora_fits) return;
    }
    if (tuning.quant_type == QuantType::nf4 || !tuning.kept_types.empty()) return;
    tuning.quant_type = QuantType::nf4;
    offer_tuning("--quantize nf4 (lossy)");
  }

  void try_smaller_teacher() {
    if (problem_.teacher == nullptr) return;
    model::Tuning tuning = problem_.teacher->tuning;
    if (tuning.quant_type == QuantType::nf4 || !tuning.kept_types.empty()) return;
    tuning.quant_type = QuantType::nf4;
    const model::Pretrained quantised = retuned(*problem_.teacher, tuning);
    Problem changed = problem_;
    changed.teacher = &quantised;
    offer(changed, {"--teacher-quantize nf4 (lossy)"});
  }

  std::vector<std::string> found;

 private:
  static bool is_feasible(const Problem& changed) {
    return changed.allows(changed.config.layout) && has_layout(changed);
  }

  static model::Pretrained retuned(const model::Pretrained& pretrained, const model::Tuning& tuning) {
    model::Pretrained other{.source = pretrained.source,
                            .config_json = pretrained.config_json,
                            .config = pretrained.config,
                            .tuning = tuning,
                            .model = {},
                            .stored = pretrained.stored};
    other.model = model::regrouped(other, {});
    return other;
  }

  // Records `flags` as a suggestion if `changed` fits, and returns whether it did.
  bool offer(const Problem& changed, const std::vector<std::string>& flags) {
    if (flags.empty() || !is_feasible(changed)) return false;
    found.push_back(fmt::format("{}", fmt::join(flags, " ")));
    return true;
  }

  const Problem& problem_;
};

}  // namespace

std::vector<std::string> suggestions(const Problem& problem, const Estimate& nearest) {
  Suggestions search(problem);
  search.try_higher_limits(nearest);
  search.try_freeing_layout_options();
  if (problem.rollout) {
    search.try_shorter_completions();
  } else {
    search.try_shorter_rows();
  }
  search.try_smaller_state();
  search.try_smaller_teacher();
  return search.found;
}

std::string refusal(const Problem& problem, const Estimate& nearest, const std::vector<std::string>& suggestions) {
  const PerTier<const char*> names{{problem.machine.on_cpu() ? "RAM" : "GPU memory", "RAM", "disk"}};
  const PerTier<Limit> limits = problem.limits(nearest.strategy.mesh);
  std::string text = "the job does not fit.";
  for (const Tier tier : kTiers) {
    if (nearest.needed[tier] <= limits[tier].bytes) continue;
    text += fmt::format(" With the smallest layout a rank needs {} of {}, and {}.", log::bytes(nearest.needed[tier]),
                        names[tier], limits[tier].reason);
  }
  if (!nearest.strategy.uses(Tier::disk) && problem.machine.disk_bytes == 0)
    text += " There is no room on a local disk to offload to; offload_dir can name one.";
  if (is_mostly_images(problem)) text += " Most of its tokens are images, which a lower max_pixels makes smaller.";
  if (suggestions.empty()) return text + " It needs more ranks, more memory or a smaller model.";
  return fmt::format("{} It would fit with any one of:\n  {}", text, fmt::join(suggestions, "\n  "));
}

}  // namespace braid::plan
