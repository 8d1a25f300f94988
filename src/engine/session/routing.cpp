#include "engine/session/routing.h"

#include <numeric>

#include "backend/comm/messages.h"
#include "backend/ops/rows.h"

namespace braid::engine {

RoutingStep::RoutingStep(Engine& engine, int64_t tokens, double loss_scale)
    : engine_(engine), token_weight_(1.0 / std::max<int64_t>(1, tokens * engine.spec().routing_units())) {
  // The tally's tensors are small and outside the memory plan, so they come from a separate arena.
  ops::Context side_context = engine.context.twin();
  tally_ = {.token_weight = token_weight_ * loss_scale,
            .loads = side_context.zeros({engine.spec().routing_units(), engine.spec().experts + 1}),
            .penalties = side_context.zeros({2})};
}

RoutingMetrics RoutingStep::finish(double bias_rate) const {
  comm::Comm& everyone = engine_.world.everyone();
  const std::vector<float> local_penalties = engine_.context.download(tally_.penalties);
  const std::vector<double> penalties =
      comm::sum_over_ranks(everyone, {local_penalties[0] * token_weight_, local_penalties[1] * token_weight_});
  const nn::Balancing& balancing = engine_.pretrained.tuning.balancing;
  RoutingMetrics metrics{
      .aux_loss = penalties[0],
      .z_loss = penalties[1],
      .weighted_loss = balancing.balance_coefficient * penalties[0] + balancing.z_coefficient * penalties[1]};

  std::vector<float> loads = engine_.context.download(tally_.loads.flatten());
  comm::sum_in_place(everyone, loads);
  const int64_t experts = engine_.spec().experts;
  double choices = 0;
  double dropped = 0;
  double busiest = 0;
  for (auto layer = loads.begin(); const UnitSpec& unit : engine_.spec().units) {
    if (!unit.routes) continue;
    choices += std::accumulate(layer, layer + experts, 0.0);
    busiest = std::max<double>(busiest, *std::max_element(layer, layer + experts));
    dropped += layer[experts];
    metrics.loads.emplace_back(unit.name, std::vector<int64_t>(layer, layer + experts));
    layer += experts + 1;
  }
  choices = std::max(choices, 1.0);
  metrics.max_expert_load = busiest * experts * engine_.spec().routing_units() / choices;
  metrics.dropped_share = dropped / choices;
  if (bias_rate > 0) update_router_biases(loads, bias_rate);
  return metrics;
}

// Raises the bias of each underloaded expert and lowers that of each overloaded one. Every rank of a pipeline stage has
// the unsharded biases and the same loads, so this needs no communication.
void RoutingStep::update_router_biases(std::span<const float> loads, double rate) const {
  const int64_t experts = engine_.spec().experts;
  for (const UnitSpec& unit : engine_.spec().units) {
    if (!unit.routes) continue;
    const std::span<const float> layer_loads = loads.first(experts);
    loads = loads.subspan(experts + 1);
    const double mean = std::accumulate(layer_loads.begin(), layer_loads.end(), 0.0) / experts;
    std::vector<float> signs(experts);
    std::ranges::transform(layer_loads, signs.begin(),
                           [&](float load) { return load == mean ? 0 : std::copysign(1, mean - load); });
    for (const int index : unit.groups) {
      const ParamGroup& group = engine_.store.groups()[index];
      if (group.is_steered_here())
        ops::add(engine_.context, group.weights.tensor().narrow(0, 0, experts), engine_.context.upload(signs), rate);
    }
  }
}

}  // namespace braid::engine
