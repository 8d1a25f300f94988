#include <algorithm>
#include <bit>

#include "engine/executor/recorded_passes.h"
#include "engine/layout/costs.h"
#include "engine/schedule/passes.h"
#include "plan/estimator.h"

namespace braid::plan {

namespace {

// What a pass holds beside its layers' rows: the logits, and one prompt's keys, densely. On a CPU, their two copies for
// the sampler share the same memory.
int64_t bytes_beside_layers(const Problem& problem, const engine::GeneratorLimits& limits, const ModelSpec& model) {
  const int64_t value_bytes = size_of(problem.context.precision());
  const int64_t logit_bytes = problem.machine.on_cpu() ? 3 * size_of(DType::f32) : value_bytes;
  const int64_t cached_values = std::ranges::max(model.units, {}, &UnitSpec::cached_values).cached_values;
  return logit_bytes * limits.sequences * problem.pretrained->config.vocabulary +
         limits.context * cached_values * value_bytes;
}

// There is a graph for each power of two of sequences, and each keeps its logits. They share the rest of a pass, and
// cuBLAS's workspace for the stream that records them.
int64_t graph_pool_bytes(const Problem& problem, const engine::GeneratorLimits& limits, int64_t pass_bytes) {
  constexpr int64_t kBlasWorkspaceBytes = 32 << 20;
  const auto rows = static_cast<int64_t>(std::bit_ceil<uint64_t>(limits.sequences));
  return 2 * rows * problem.pretrained->config.vocabulary * size_of(problem.context.precision()) + pass_bytes +
         kBlasWorkspaceBytes;
}

}  // namespace

std::vector<Estimator::WayToGenerate> Estimator::ways_to_generate(const config::Options& layout, Strategy strategy,
                                                                  const ModelSpec& model) {
  const std::vector<engine::Simulated> nothing(strategy.mesh.stages);
  std::vector<engine::GenerationLoad> loads;
  // The last one's time is the one that counts.
  for (const auto& load : {problem_.samples, problem_.rollout}) {
    if (load) loads.push_back(*load);
  }
  if (loads.empty()) return {{.peaks = nothing}};
  int64_t most = 0;
  for (const engine::GenerationLoad& load : loads) most = std::max(most, load.share(strategy.mesh));
  most = layout.max_sequences.value_or(std::min(most, engine::usual_sequences(problem_.machine.on_cpu())));
  const bool has_choice = std::ranges::any_of(
      model.groups, [&](const GroupSpec& group) { return place(group, strategy).weights != Lifetime::run; });

  std::vector<WayToGenerate> ways;
  for (const bool gathers : {true, false}) {
    if (gathers != layout.gather_for_generation.value_or(gathers || !has_choice)) continue;
    strategy.gathers_for_generation = gathers;
    const size_t first = ways.size();
    for (int64_t sequences = most; sequences > 0; sequences = layout.max_sequences ? 0 : sequences / 2)
      ways.push_back({sequences, gathers, nothing});
    for (const engine::GenerationLoad& load : loads)
      add_load(std::span(ways).subspan(first), load, layout, strategy, model);
  }
  return ways;
}

// The first way's passes stand for those of all, which differ mostly in their cache.
void Estimator::add_load(std::span<WayToGenerate> ways, const engine::GenerationLoad& load,
                         const config::Options& layout, const Strategy& strategy, const ModelSpec& model) {
  const Mesh& mesh = strategy.mesh;
  const auto limits_of = [&](const WayToGenerate& way) {
    return load.limits(mesh, *way.sequences, *layout.micro_batch_tokens);
  };
  const engine::GeneratorLimits widest = limits_of(ways[0]);
  const int64_t singles = ceil_div(widest.sequences, mesh.stages);
  const Strategy undivided{.mesh = {.experts = mesh.experts}, .savings = strategy.savings, .scoring = strategy.scoring};
  const engine::Footprints& largest = footprints_of(
      {widest.sequences + 1, widest.pass_tokens + widest.sequences, widest.pass_tokens, 1}, undivided, skewed_);
  const engine::Footprints& typical = footprints_of({singles, singles, 1, singles}, undivided);
  const engine::Speeds speeds = problem_.speeds(mesh);
  for (WayToGenerate& way : ways) way.seconds = 0;
  for (int stage = 0; stage < mesh.stages; ++stage) {
    const auto run = [&](const engine::Program& program) {
      spent_ += std::ssize(program);
      return engine::simulate(program, model, strategy, largest, typical, speeds);
    };
    const engine::Simulated gathering = run(engine::gather_program(model, strategy, stage));
    const engine::Program decoding = engine::decode_program(model, strategy, stage, mesh.stages);
    const engine::Simulated pass = run(decoding);
    const bool records = engine::can_record(decoding, model, problem_.context.kernel_set());
    const int64_t decode_bytes =
        records ? engine::simulate(decoding, model, strategy, typical, typical, speeds).activation_bytes : 0;
    for (WayToGenerate& way : ways) {
      const engine::GeneratorLimits limits = limits_of(way);
      const engine::Simulated peak{
          pass.activation_bytes + bytes_beside_layers(problem_, limits, model) +
              (limits.pages() + 1) * kPageTokens * engine::cache_bytes_of_token(model, strategy, stage),
          pass.buffer_bytes + gathering.buffer_bytes};
      way.peaks[stage] = std::ranges::max(way.peaks[stage], peak, {}, &engine::Simulated::peak_bytes);
      if (records) way.graph_bytes = std::max(way.graph_bytes, graph_pool_bytes(problem_, limits, decode_bytes));
      // A pipeline fills and drains in each pass.
      const double pass_seconds = pass.at_end.seconds * (2 * mesh.stages - 1) / mesh.stages;
      const int64_t passes = ceil_div(load.share(mesh), limits.sequences) * load.answer_tokens;
      way.seconds = std::max(way.seconds, gathering.at_end.seconds + static_cast<double>(passes) * pass_seconds);
    }
  }
}

}  // namespace braid::plan
