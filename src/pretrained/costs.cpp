#include "pretrained/costs.h"

#include "runtime/dry_run.h"
#include "schedule/passes.h"

namespace braid {
namespace {

// The whole model on one rank, with no memory behind it.
class DryModel {
 public:
  explicit DryModel(const Model& model) : model_(model), store_(context_, model.spec, {}, 0, {}, RandomKey(0)) {
    store_.prepare_to_train(context_);
    world_.form({});
  }

  StepCost cost_of(const Program& program, const Batch& batch, Objective* objective = nullptr) {
    return dry_run(program, context_, model_, store_, world_, {.micro_batches = {&batch, 1}, .objective = objective});
  }

 private:
  const Model& model_;
  ops::Context context_ = ops::Context(c10::kCPU, ops::Kernels::portable).dry_twin();
  ParamStore store_;
  World world_;
};

}  // namespace

// Three runs give the three terms.
RowCost measure_row_cost(const Model& model) {
  DryModel dry(model);
  const auto flops = [&](int64_t length, bool scored) {
    const std::vector<int32_t> tokens(length);
    Batch batch;
    batch.add(tokens, std::span(tokens).first(scored ? length : 0));
    return dry.cost_of(forward_program(model.spec, {}, 0, 1), batch).flops;
  };
  const int64_t one_token = flops(1, false);
  const int64_t pair = flops(2, false) - 2 * one_token;
  return {.token = one_token - pair, .label = flops(1, true) - one_token, .pair = pair};
}

std::vector<int64_t> measure_unit_costs(const Model& model, const Batch& batch, bool recompute) {
  NextTokenLoss objective(1);
  const StepCost cost =
      DryModel(model).cost_of(train_program(model.spec, {.recompute = recompute}, 0, 1), batch, &objective);
  std::vector<int64_t> flops(cost.units.size());
  std::ranges::transform(cost.units, flops.begin(), &UnitCost::flops);
  return flops;
}

}  // namespace braid
