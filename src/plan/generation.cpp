#include <algorithm>

#include "plan/estimator.h"
#include "pretrained/costs.h"
#include "schedule/passes.h"

namespace braid {

namespace {

// What a pass holds beside its layers' rows: logits, with their copies on the host, and one prompt's keys, densely.
int64_t bytes_beside_layers(const GeneratorLimits& limits, const ModelSpec& model, const Strategy& strategy,
                            int64_t vocabulary) {
  const int64_t cached_values = std::ranges::max(model.units, {}, &UnitSpec::cached_values).cached_values;
  return 3 * size_of(DType::f32) * limits.sequences * vocabulary +
         limits.context * cached_values * size_of(strategy.precision);
}

}  // namespace

std::vector<Estimator::WayToGenerate> Estimator::ways_to_generate(const Options& layout, Strategy strategy,
                                                                  const ModelSpec& model) {
  const std::vector<Simulated> nothing(strategy.mesh.stages);
  std::vector<GenerationLoad> loads;
  // The last one's time is the one that counts.
  for (const auto& load : {problem_.samples, problem_.rollout}) {
    if (load) loads.push_back(*load);
  }
  if (loads.empty()) return {{.peaks = nothing}};
  int64_t most = 0;
  for (const GenerationLoad& load : loads) most = std::max(most, load.share(strategy.mesh));
  most = layout.max_sequences.value_or(std::min(most, usual_sequences(problem_.machine.on_cpu())));
  const bool has_choice = std::ranges::any_of(
      model.groups, [&](const GroupSpec& group) { return place(group, strategy).weights != Lifetime::run; });

  std::vector<WayToGenerate> ways;
  for (const bool gathers : {true, false}) {
    if (gathers != layout.gather_for_generation.value_or(gathers || !has_choice)) continue;
    strategy.gathers_for_generation = gathers;
    const size_t first = ways.size();
    for (int64_t sequences = most; sequences > 0; sequences = layout.max_sequences ? 0 : sequences / 2)
      ways.push_back({sequences, gathers, nothing});
    for (const GenerationLoad& load : loads) add_load(std::span(ways).subspan(first), load, layout, strategy, model);
  }
  return ways;
}

// The first way's passes stand for those of all, which differ mostly in their cache.
void Estimator::add_load(std::span<WayToGenerate> ways, const GenerationLoad& load, const Options& layout,
                         const Strategy& strategy, const ModelSpec& model) {
  const Mesh& mesh = strategy.mesh;
  const auto limits_of = [&](const WayToGenerate& way) {
    return load.limits(mesh, *way.sequences, *layout.micro_batch_tokens);
  };
  const GeneratorLimits widest = limits_of(ways[0]);
  const int64_t singles = ceil_div(widest.sequences, mesh.stages);
  const Strategy undivided{.mesh = {.experts = mesh.experts}, .savings = strategy.savings, .scoring = strategy.scoring};
  const Footprints& largest = footprints_of(
      {widest.sequences + 1, widest.pass_tokens + widest.sequences, widest.pass_tokens, 1}, undivided, skewed_);
  const Footprints& typical = footprints_of({singles, singles, 1, singles}, undivided);
  const Speeds speeds = problem_.speeds(mesh);
  for (WayToGenerate& way : ways) way.seconds = 0;
  for (int stage = 0; stage < mesh.stages; ++stage) {
    const auto run = [&](const Program& program) {
      spent_ += std::ssize(program);
      return simulate(program, model, strategy, largest, typical, speeds);
    };
    const Simulated gathering = run(gather_program(model, strategy, stage));
    const Simulated pass = run(decode_program(model, strategy, stage, mesh.stages));
    for (WayToGenerate& way : ways) {
      const GeneratorLimits limits = limits_of(way);
      const Simulated peak{pass.activation_bytes +
                               bytes_beside_layers(limits, model, strategy, problem_.pretrained->config.vocabulary) +
                               (limits.pages() + 1) * kPageTokens * cache_bytes_of_token(model, strategy, stage),
                           pass.buffer_bytes + gathering.buffer_bytes};
      way.peaks[stage] = std::ranges::max(way.peaks[stage], peak, {}, &Simulated::peak_bytes);
      // A pipeline fills and drains in each pass.
      const double pass_seconds = pass.at_end.seconds * (2 * mesh.stages - 1) / mesh.stages;
      const int64_t passes = ceil_div(load.share(mesh), limits.sequences) * load.answer_tokens;
      way.seconds = std::max(way.seconds, gathering.at_end.seconds + static_cast<double>(passes) * pass_seconds);
    }
  }
}

}  // namespace braid
