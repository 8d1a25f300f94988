#include "pretrained/costs.h"

#include "runtime/dry_run.h"
#include "schedule/passes.h"

namespace braid {
namespace {

StepCost cost_alone(const Program& program, const Model& model, const Batch& batch, Objective* objective) {
  ops::Context context = ops::Context(c10::kCPU, ops::Kernels::portable).dry_twin();
  ParamStore store(context, model.spec, {}, 0, {}, RandomKey(0));
  store.prepare_to_train(context);
  World world;
  world.form({});
  return dry_run(program, context, model, store, world, {.micro_batches = {&batch, 1}, .objective = objective});
}

}  // namespace

// Three runs give the three terms.
RowCost measure_row_cost(const Model& model) {
  const auto flops = [&](int64_t length, bool scored) {
    const std::vector<int32_t> tokens(length);
    Batch batch;
    batch.add(tokens, std::span(tokens).first(scored ? length : 0));
    return cost_alone(forward_program(model.spec, {}, 0, 1), model, batch, nullptr).flops;
  };
  const int64_t one_token = flops(1, false);
  const int64_t pair = flops(2, false) - 2 * one_token;
  return {.token = one_token - pair, .label = flops(1, true) - one_token, .pair = pair};
}

std::vector<int64_t> measure_unit_costs(const Model& model, const Batch& batch, bool recompute) {
  NextTokenLoss objective(1);
  const StepCost cost = cost_alone(train_program(model.spec, {.recompute = recompute}, 0, 1), model, batch, &objective);
  std::vector<int64_t> flops(cost.units.size());
  std::ranges::transform(cost.units, flops.begin(), &UnitCost::flops);
  return flops;
}

}  // namespace braid
