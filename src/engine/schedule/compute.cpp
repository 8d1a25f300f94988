#include "engine/schedule/compute.h"

#include <limits>
#include <map>

#include "engine/schedule/pipeline.h"

namespace braid::engine {
namespace {

using enum Resource::Kind;

// Turns a PipelineAction into instructions.
class ActionWriter {
 public:
  ActionWriter(const ModelSpec& model, const Strategy& strategy, bool trains)
      : model_(model), strategy_(strategy), units_(static_cast<int>(model.units.size())), recomputed_(units_) {
    const auto is_trained = [&](const UnitSpec& unit) {
      return trains && std::ranges::any_of(unit.groups, [&](int group) { return model.groups[group].trainable; });
    };
    lowest_trained_ = static_cast<int>(std::ranges::find_if(model.units, is_trained) - model.units.begin());
    std::vector<int> blocks_in_stage(strategy.mesh.stages);
    for (int unit = lowest_trained_; strategy.recompute && unit < units_; ++unit) {
      if (model.units[unit].kind != UnitKind::block) continue;
      int& blocks = blocks_in_stage[strategy.stage_of(unit)];
      recomputed_[unit] = blocks < strategy.recompute_blocks;
      ++blocks;
    }
  }

  void write(const PipelineAction& action, Program& program) const {
    const int micro_batch = action.micro_batch;
    if (action.backward) {
      for (int unit = end_of(action) - 1; unit >= std::max(begin_of(action), lowest_trained_); --unit)
        program.push_back(backward(unit, micro_batch));
      return;
    }
    if (action.chunk < strategy_.mesh.stages)
      program.push_back(
          {Instruction::load, 0, micro_batch, {}, {{batch, 0, micro_batch}, {activation, 0, micro_batch}}});
    for (int unit = begin_of(action); unit < end_of(action); ++unit) program.push_back(forward(unit, micro_batch));
  }

  // The activation or gradient that the action sends to another stage, if any.
  std::optional<Resource> output_of(const PipelineAction& action) const {
    if (action.backward && begin_of(action) > lowest_trained_)
      return Resource{activation_gradient, begin_of(action), action.micro_batch};
    if (!action.backward && end_of(action) < units_) return Resource{activation, end_of(action), action.micro_batch};
    return std::nullopt;
  }

 private:
  bool is(UnitKind kind, int unit) const { return model_.units[unit].kind == kind; }
  int begin_of(const PipelineAction& action) const { return action.chunk == 0 ? 0 : strategy_.cuts[action.chunk - 1]; }
  int end_of(const PipelineAction& action) const {
    return action.chunk + 1 == strategy_.chunks() ? units_ : strategy_.cuts[action.chunk];
  }

  Instruction unit_instruction(Instruction::Op op, int unit, int micro_batch) const {
    Instruction instruction{op, unit, micro_batch, {{batch, 0, micro_batch}}};
    for (const int group : model_.units[unit].groups) instruction.reads.push_back({weights, group});
    const bool gathers_log_probs =
        strategy_.scoring.by_sequence && op == Instruction::backward && is(UnitKind::head, unit);
    if (strategy_.mesh.sequence > 1 && (!model_.units[unit].mixers.empty() || gathers_log_probs))
      instruction.among = Axis::sequence;
    // Both axes group consecutive ranks, so a block that uses both synchronises on the larger group.
    if (model_.units[unit].routes && strategy_.mesh.experts > (instruction.among ? strategy_.mesh.sequence : 1))
      instruction.among = Axis::experts;
    instruction.recompute = recomputed_[unit];
    return instruction;
  }

  Instruction forward(int unit, int micro_batch) const {
    Instruction instruction = unit_instruction(Instruction::forward, unit, micro_batch);
    instruction.reads.push_back({activation, unit, micro_batch});
    instruction.writes.push_back({activation, unit + 1, micro_batch});
    if (unit >= lowest_trained_) instruction.writes.push_back({saved, unit, micro_batch});
    return instruction;
  }

  Instruction backward(int unit, int micro_batch) const {
    Instruction instruction = unit_instruction(Instruction::backward, unit, micro_batch);
    // The embedding returns no input gradient, so its backward needs no weights. That saves all-gathering the largest
    // group.
    if (is(UnitKind::embedding, unit))
      std::erase_if(instruction.reads, [](const Resource& read) { return read.kind == weights; });
    instruction.reads.push_back({saved, unit, micro_batch});
    if (!is(UnitKind::head, unit)) instruction.reads.push_back({activation_gradient, unit + 1, micro_batch});
    instruction.writes.push_back({activation_gradient, unit, micro_batch});
    for (const int group : model_.units[unit].groups) {
      if (model_.groups[group].trainable) instruction.writes.push_back({gradients, group});
    }
    return instruction;
  }

  const ModelSpec& model_;
  const Strategy& strategy_;
  int units_;
  std::vector<bool> recomputed_;
  int lowest_trained_;  // backward stops at this unit, since those below it have no trainable parameters
};

// Returns the stage's exchanges, keyed by the time in the timetable at which their data is ready. All stages follow
// that one order, so they cannot deadlock.
std::map<int, Instruction> exchanges_of(int stage, const std::vector<std::vector<PipelineAction>>& table,
                                        const ActionWriter& writer) {
  const int stages = static_cast<int>(table.size());
  std::map<int, Instruction> exchanges;
  for (int sender = 0; sender < stages; ++sender) {
    for (const PipelineAction& action : table[sender]) {
      const std::optional<Resource> output = writer.output_of(action);
      if (!output || (sender != stage && output->stage_after(sender, stages) != stage)) continue;
      const Instruction empty{.op = Instruction::exchange, .micro_batch = action.micro_batch, .among = Axis::stage};
      Instruction& exchange = exchanges.try_emplace(action.ends_at, empty).first->second;
      if (sender == stage) {
        exchange.reads.push_back(*output);
      } else {
        exchange.writes.push_back(*output);
      }
    }
  }
  return exchanges;
}

}  // namespace

Program order_compute(const ModelSpec& model, const Strategy& strategy, int stage, int micro_batches, bool trains) {
  const ActionWriter writer(model, strategy, trains);
  const auto table = timetable(strategy.mesh.stages, strategy.chunks(), micro_batches, trains);
  std::map<int, Instruction> exchanges = exchanges_of(stage, table, writer);
  Program program;
  const auto post_exchanges_before = [&](int time) {
    while (!exchanges.empty() && exchanges.begin()->first < time)
      program.push_back(std::move(exchanges.extract(exchanges.begin()).mapped()));
  };
  for (const PipelineAction& action : table[stage]) {
    post_exchanges_before(action.ends_at);
    writer.write(action, program);
  }
  post_exchanges_before(std::numeric_limits<int>::max());
  return program;
}

}  // namespace braid::engine
