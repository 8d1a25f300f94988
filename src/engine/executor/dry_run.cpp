#include "engine/executor/dry_run.h"

namespace braid::engine {

StepCost dry_run(const Program& program, const ops::Context& context, const nn::Model& model, const ParamStore& store,
                 comm::World& world, StepInputs inputs) {
  ops::Context dry = context.fork_dry();
  StepCost cost{.units = std::vector<UnitCost>(model.units.size())};
  int64_t live_before = 0;
  inputs.after_each = [&](const Instruction& instruction) {
    if (instruction.runs_unit() && instruction.micro_batch == 0) {
      UnitCost& unit = cost.units[instruction.target];
      if (instruction.op == Instruction::forward) unit.saved_bytes = dry.live_bytes() - live_before;
      unit.transient_bytes = std::max(unit.transient_bytes, dry.peak_bytes() - live_before);
      unit.flops += dry.op_cost().flops - cost.flops;
    }
    cost.peak_bytes = std::max(cost.peak_bytes, dry.peak_bytes());
    cost.flops = dry.op_cost().flops;
    live_before = dry.live_bytes();
    dry.restart_peak();
  };
  StepOutputs outputs = execute(program, dry, model, store, world, inputs);
  cost.offloaded_activation_bytes = std::move(outputs.offloaded_activation_bytes);
  cost.held = std::move(outputs.held);
  return cost;
}

}  // namespace braid::engine
