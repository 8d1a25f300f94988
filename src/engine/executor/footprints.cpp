#include "engine/executor/footprints.h"

#include "base/error.h"
#include "engine/executor/offloaded_activations.h"
#include "model/layers/recompute.h"

namespace braid::engine {
namespace {

// Stands in for the last rank of a sequence-parallel group, which has the most attention heads.
class DryRunComm final : public comm::Comm {
 public:
  explicit DryRunComm(int ranks) : comm::Comm(ranks - 1, ranks) {}

 private:
  void transfer(const Transfers& /*sends*/, const Transfers& /*receives*/) override {
    expect(false, "a dry run sends nothing");
  }
};

RunFootprint measure_run(ops::Context& dry, const std::function<void()>& run) {
  const int64_t live = dry.live_bytes();
  const OpCost earlier = dry.op_cost();
  dry.restart_peak();
  run();
  return {dry.peak_bytes() - live, dry.op_cost().since(earlier)};
}

// `pass` must be a training pass. The first unit takes token ids, and the last has no incoming gradient.
UnitFootprint footprint_of(const nn::Layer& layer, const nn::Pass& pass, const ModelSpec& model, int unit) {
  ops::Context& dry = pass.context;
  const auto rows = [&] { return dry.activations({pass.batch.rows, model.width}); };
  const int64_t bytes_before = dry.live_bytes();
  Tensor x = unit == 0 ? pass.batch.tokens : rows();
  nn::SavedTensors discarded(false);
  nn::Pass scoring = pass.with_saved(discarded);
  scoring.objective = nullptr;
  UnitFootprint footprint{.scoring = measure_run(dry, [&] { layer.forward(scoring, x); }),
                          .forward = measure_run(dry, [&] { layer.forward(pass, x); })};
  x = Tensor();
  footprint.saved_bytes = dry.live_bytes() - bytes_before;
  footprint.offloaded_activation_bytes = OffloadedActivations(pass.saved).bytes();
  const Tensor gradient = unit + 1 < std::ssize(model.units) ? rows() : Tensor();
  if (unit > 0 || model.groups[model.units[0].groups[0]].trainable)
    footprint.backward = measure_run(dry, [&] { layer.backward(pass, gradient); });
  return footprint;
}

}  // namespace

Footprints measure_footprints(const nn::Model& model, const ops::Context& like, const Strategy& strategy,
                              const Batch& batch, bool skewed) {
  const ModelSpec& spec = model.spec;
  const int units = static_cast<int>(spec.units.size());
  ops::Context dry = like.fork_dry();
  DryRunComm sequence(strategy.mesh.sequence);
  const nn::DeviceBatch loaded(dry, batch, sequence, model.rope, RandomKey(0));
  Footprints footprints{.batch_bytes = dry.live_bytes(),
                        .rows_bytes = loaded.rows * spec.width * size_of(dry.precision()),
                        .kept = std::vector<UnitFootprint>(units),
                        .recomputed = std::vector<UnitFootprint>(units)};
  for (int unit = 0; unit < units; ++unit) {
    if (spec.units[unit].like != unit) continue;
    nn::Params params;
    for (const int group : spec.units[unit].groups) {
      const int64_t elements = spec.groups[group].elements;
      params.lend_weights(group, new_layer_weights(dry, spec.groups[group], elements));
      params.lend_gradients(group, dry.empty({elements}, ops::scalar_type(strategy.gradient_type)));
    }
    nn::SavedTensors saved(true);
    nn::NextTokenLoss objective(1);
    const nn::Pass pass{.context = dry,
                        .batch = loaded,
                        .params = params,
                        .saved = saved,
                        .objective = &objective,
                        .savings = strategy.savings,
                        .scoring = strategy.scoring,
                        .experts = {.skewed = skewed}};
    footprints.kept[unit] = footprint_of(*model.units[unit], pass, spec, unit);
    // A second run accumulates into the gradients, for which oneDNN may need more workspace.
    int64_t& peak = footprints.kept[unit].backward.peak_bytes;
    peak = std::max(peak, footprint_of(*model.units[unit], pass, spec, unit).backward.peak_bytes);
    if (unit > 0 && unit + 1 < units)
      footprints.recomputed[unit] = footprint_of(nn::Recompute(*model.units[unit]), pass, spec, unit);
  }
  footprints.gemm_shapes = std::ssize(dry.gemm_shapes());
  return footprints;
}

}  // namespace braid::engine
