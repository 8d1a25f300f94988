#include <algorithm>
#include <bit>

#include "engine/executor/recorded_passes.h"
#include "engine/layout/costs.h"
#include "engine/schedule/passes.h"
#include "plan/estimator.h"

namespace braid::plan {

namespace {

// Returns what a forward pass holds besides activations: the logits, the sampler's fp32 copy of them, and prefill's
// dense copy of a part of the KV cache.
int64_t bytes_beside_layers(const Problem& problem, const engine::GeneratorLimits& limits, const ModelSpec& model) {
  const int64_t value_bytes = size_of(problem.context.precision());
  const int64_t logit_bytes = value_bytes + size_of(DType::f32);
  int64_t copied_elements = 0;
  for (const UnitSpec& unit : model.units) {
    const bool slides = limits.slides() && std::ranges::count(unit.mixers, 0, &MixerSpec::window) == 0;
    const int64_t keys = slides ? std::min(limits.context, limits.least_sliding_tokens()) : limits.context;
    const int64_t copied_keys = std::clamp(nn::prefill_keys_at_once(problem.context), keys, limits.sequences * keys);
    copied_elements = std::max(copied_elements, copied_keys * unit.cache_elements_per_token());
  }
  return logit_bytes * limits.sequences * problem.pretrained->config.vocabulary + copied_elements * value_bytes;
}

// Returns the size of the CUDA graphs' pool. There is a graph for each power-of-two batch size, and each keeps its
// logits. They share the rest of a pass's memory, and the cuBLAS workspace of the capturing stream.
int64_t graph_pool_bytes(const Problem& problem, const engine::GeneratorLimits& limits, int64_t pass_bytes) {
  constexpr int64_t kBlasWorkspaceBytes = 32 << 20;
  const auto rows = static_cast<int64_t>(std::bit_ceil<uint64_t>(limits.sequences));
  return 2 * rows * problem.pretrained->config.vocabulary * size_of(problem.context.precision()) + pass_bytes +
         kBlasWorkspaceBytes;
}

}  // namespace

std::vector<Estimator::GenerationPlan> Estimator::generation_plans(const LayoutConfig& layout, Strategy strategy,
                                                                   const ModelSpec& model) {
  const std::vector<engine::Simulated> no_peaks(strategy.mesh.stages);
  std::vector<engine::GenerationLoad> loads;
  // The rollout goes last, because only the last load's time is kept.
  for (const auto& load : {problem_.samples, problem_.rollout}) {
    if (load) loads.push_back(*load);
  }
  if (loads.empty()) return {{.peaks = no_peaks}};
  int64_t max_sequences = 0;
  for (const engine::GenerationLoad& load : loads) max_sequences = std::max(max_sequences, load.share(strategy.mesh));
  max_sequences =
      layout.max_sequences.value_or(std::min(max_sequences, engine::default_max_sequences(problem_.machine.on_cpu())));
  const bool has_choice = std::ranges::any_of(
      model.groups, [&](const GroupSpec& group) { return place(group, strategy).weights != Lifetime::run; });

  std::vector<GenerationPlan> candidates;
  for (const bool gathers : {true, false}) {
    if (gathers != layout.gather_for_generation.value_or(gathers || !has_choice)) continue;
    strategy.gathers_for_generation = gathers;
    const size_t first = candidates.size();
    for (int64_t sequences = max_sequences; sequences > 0; sequences = layout.max_sequences ? 0 : sequences / 2)
      candidates.push_back({.sequences = sequences, .gathers = gathers, .peaks = no_peaks});
    for (const engine::GenerationLoad& load : loads)
      simulate_load(std::span(candidates).subspan(first), load, layout, strategy, model);
  }
  return candidates;
}

// Updates each candidate's peak memory and time for `load`. Only the first candidate's passes are simulated, since the
// others differ mostly in the size of their KV cache.
void Estimator::simulate_load(std::span<GenerationPlan> candidates, const engine::GenerationLoad& load,
                              const LayoutConfig& layout, const Strategy& strategy, const ModelSpec& model) {
  const Mesh& mesh = strategy.mesh;
  const auto limits_of = [&](const GenerationPlan& candidate) {
    return load.limits(mesh, *candidate.sequences, model.pass_tokens(*layout.micro_batch_tokens, *candidate.sequences),
                       model.longest_window());
  };
  const engine::GeneratorLimits max_limits = limits_of(candidates[0]);
  const int64_t decode_tokens = ceil_div(max_limits.sequences, mesh.stages);
  const Strategy unsharded{.mesh = {.experts = mesh.experts}, .savings = strategy.savings, .scoring = strategy.scoring};
  const data::BatchShape with_prefill{.rows = max_limits.sequences + 1,
                                      .tokens = max_limits.pass_tokens + max_limits.sequences,
                                      .longest = max_limits.pass_tokens,
                                      .labels = 1};
  const data::BatchShape decode_only{
      .rows = decode_tokens, .tokens = decode_tokens, .longest = 1, .labels = decode_tokens};
  const engine::Footprints& largest = footprints_of(with_prefill, unsharded, skewed_);
  const engine::Footprints& typical = footprints_of(decode_only, unsharded);
  const engine::Speeds speeds = problem_.speeds(mesh);
  for (GenerationPlan& candidate : candidates) candidate.seconds = 0;
  for (int stage = 0; stage < mesh.stages; ++stage) {
    const auto run = [&](const engine::Program& program) {
      work_done_ += std::ssize(program);
      return engine::simulate(program, model, strategy, largest, typical, speeds);
    };
    const engine::Simulated gathering = run(engine::gather_program(model, strategy, stage));
    const engine::Program decoding = engine::decode_program(model, strategy, stage, mesh.stages);
    const engine::Simulated pass = run(decoding);
    const bool uses_graphs = engine::can_capture(decoding, model, problem_.context.kernel_set());
    const int64_t decode_bytes =
        uses_graphs ? engine::simulate(decoding, model, strategy, typical, typical, speeds).activation_bytes : 0;
    for (GenerationPlan& candidate : candidates) {
      const engine::GeneratorLimits limits = limits_of(candidate);
      const int64_t kv_cache_bytes =
          engine::cache_bytes_on_stage(model, strategy, stage).of(engine::cache_capacity(limits));
      const engine::Simulated peak{
          .activation_bytes = pass.activation_bytes + bytes_beside_layers(problem_, limits, model) + kv_cache_bytes,
          .buffer_bytes = pass.buffer_bytes + gathering.buffer_bytes};
      candidate.peaks[stage] = std::ranges::max(candidate.peaks[stage], peak, {}, &engine::Simulated::peak_bytes);
      if (uses_graphs)
        candidate.graph_bytes = std::max(candidate.graph_bytes, graph_pool_bytes(problem_, limits, decode_bytes));
      // A pipeline fills and drains in each pass.
      const double pass_seconds = pass.at_end.seconds * (2 * mesh.stages - 1) / mesh.stages;
      const int64_t passes = ceil_div(load.share(mesh), limits.sequences) * load.answer_tokens;
      candidate.seconds =
          std::max(candidate.seconds, gathering.at_end.seconds + static_cast<double>(passes) * pass_seconds);
    }
  }
}

}  // namespace braid::plan
