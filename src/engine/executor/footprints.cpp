#include "engine/executor/footprints.h"

#include "base/error.h"
#include "engine/executor/offloaded_activations.h"
#include "model/layers/recompute.h"

namespace braid::engine {
namespace {

// The last has the most heads.
class LastOfImaginedRanks final : public comm::Comm {
 public:
  explicit LastOfImaginedRanks(int ranks) : comm::Comm(ranks - 1, ranks) {}

 private:
  void transfer(const Transfers& /*sends*/, const Transfers& /*receives*/) override {
    expect(false, "a dry run sends nothing");
  }
};

RunFootprint watch(ops::Context& dry, const std::function<void()>& run) {
  const int64_t live = dry.live_bytes();
  const OpCost earlier = dry.op_cost();
  dry.restart_peak();
  run();
  return {dry.peak_bytes() - live, dry.op_cost().since(earlier)};
}

// `pass` trains. The first unit takes the tokens, and the last has no gradient coming in.
UnitFootprint footprint_of(const nn::Layer& layer, const nn::Pass& pass, const ModelSpec& model, int unit) {
  ops::Context& dry = pass.context;
  const auto rows = [&] { return dry.activations({pass.batch.rows, model.width}); };
  const int64_t idle = dry.live_bytes();
  Tensor x = unit == 0 ? pass.batch.tokens : rows();
  nn::SavedTensors nothing(false);
  nn::Pass scoring = pass.with_saved(nothing);
  scoring.objective = nullptr;
  UnitFootprint footprint{.scoring = watch(dry, [&] { layer.forward(scoring, x); }),
                          .forward = watch(dry, [&] { layer.forward(pass, x); })};
  x = Tensor();
  footprint.saved_bytes = dry.live_bytes() - idle;
  footprint.offloaded_activation_bytes = OffloadedActivations(pass.saved).bytes();
  const Tensor gradient = unit + 1 < std::ssize(model.units) ? rows() : Tensor();
  if (unit > 0 || model.groups[model.units[0].groups[0]].trainable)
    footprint.backward = watch(dry, [&] { layer.backward(pass, gradient); });
  return footprint;
}

}  // namespace

Footprints measure_footprints(const nn::Model& model, const ops::Context& like, const Strategy& strategy,
                              const Batch& batch, bool skewed) {
  const ModelSpec& spec = model.spec;
  const int units = static_cast<int>(spec.units.size());
  ops::Context dry = like.dry_twin();
  LastOfImaginedRanks sequence(strategy.mesh.sequence);
  const nn::DeviceBatch loaded(dry, batch, sequence, model.rope, RandomKey(0));
  Footprints footprints{dry.live_bytes(), loaded.rows * spec.width * size_of(dry.precision()),
                        std::vector<UnitFootprint>(units), std::vector<UnitFootprint>(units)};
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
    const nn::Pass pass{
        dry, loaded, params, saved, &objective, nullptr, strategy.savings, strategy.scoring, {.skewed = skewed}};
    footprints.kept[unit] = footprint_of(*model.units[unit], pass, spec, unit);
    // Now the gradients accumulate, for which oneDNN may want more workspace.
    int64_t& peak = footprints.kept[unit].backward.peak_bytes;
    peak = std::max(peak, footprint_of(*model.units[unit], pass, spec, unit).backward.peak_bytes);
    if (unit > 0 && unit + 1 < units)
      footprints.recomputed[unit] = footprint_of(nn::Recompute(*model.units[unit]), pass, spec, unit);
  }
  footprints.gemm_shapes = std::ssize(dry.gemm_shapes());
  return footprints;
}

}  // namespace braid::engine
