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
    const auto learns = [&](const UnitSpec& unit) {
      return trains && std::ranges::any_of(unit.groups, [&](int group) { return model.groups[group].trainable; });
    };
    lowest_trained_ = static_cast<int>(std::ranges::find_if(model.units, learns) - model.units.begin());
    // The first unit keeps only token ids, and the last already does its work in backward.
    std::vector<int> of_stage(strategy.mesh.stages);
    for (int unit = std::max(lowest_trained_, 1); strategy.recompute && unit + 1 < units_; ++unit)
      recomputed_[unit] = of_stage[strategy.stage_of(unit)]++ < strategy.recompute_blocks;
  }

  void write(const PipelineAction& turn, Program& program) const {
    const int number = turn.micro_batch;
    if (turn.backward) {
      for (int unit = end_of(turn) - 1; unit >= std::max(begin_of(turn), lowest_trained_); --unit)
        program.push_back(backward(unit, number));
      return;
    }
    if (turn.chunk < strategy_.mesh.stages)
      program.push_back({Instruction::load, 0, number, {}, {{batch, 0, number}, {activation, 0, number}}});
    for (int unit = begin_of(turn); unit < end_of(turn); ++unit) program.push_back(forward(unit, number));
  }

  // What it leaves for another stage.
  std::optional<Resource> product_of(const PipelineAction& turn) const {
    if (turn.backward && begin_of(turn) > lowest_trained_)
      return Resource{activation_gradient, begin_of(turn), turn.micro_batch};
    if (!turn.backward && end_of(turn) < units_) return Resource{activation, end_of(turn), turn.micro_batch};
    return std::nullopt;
  }

 private:
  int begin_of(const PipelineAction& turn) const { return turn.chunk == 0 ? 0 : strategy_.cuts[turn.chunk - 1]; }
  int end_of(const PipelineAction& turn) const {
    return turn.chunk + 1 == strategy_.chunks() ? units_ : strategy_.cuts[turn.chunk];
  }

  Instruction running(Instruction::Op op, int unit, int micro_batch) const {
    Instruction instruction{op, unit, micro_batch, {{batch, 0, micro_batch}}};
    for (const int group : model_.units[unit].groups) instruction.reads.push_back({weights, group});
    const bool joins_scores = strategy_.scoring.by_sequence && op == Instruction::backward && unit + 1 == units_;
    if (strategy_.mesh.sequence > 1 && (model_.units[unit].mixes_rows || joins_scores))
      instruction.among = Axis::sequence;
    // Both axes are runs of neighbours, so a block that uses both waits for the wider.
    if (model_.units[unit].routes && strategy_.mesh.experts > (instruction.among ? strategy_.mesh.sequence : 1))
      instruction.among = Axis::experts;
    instruction.recompute = recomputed_[unit];
    return instruction;
  }

  Instruction forward(int unit, int micro_batch) const {
    Instruction instruction = running(Instruction::forward, unit, micro_batch);
    instruction.reads.push_back({activation, unit, micro_batch});
    instruction.writes.push_back({activation, unit + 1, micro_batch});
    if (unit >= lowest_trained_) instruction.writes.push_back({saved, unit, micro_batch});
    return instruction;
  }

  Instruction backward(int unit, int micro_batch) const {
    Instruction instruction = running(Instruction::backward, unit, micro_batch);
    // The embedding passes no gradient on, so it does without its weights, and the largest group is not gathered.
    if (unit == 0) std::erase_if(instruction.reads, [](const Resource& read) { return read.kind == weights; });
    instruction.reads.push_back({saved, unit, micro_batch});
    if (unit + 1 < units_) instruction.reads.push_back({activation_gradient, unit + 1, micro_batch});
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
  int lowest_trained_;  // backward stops here: the units below have nothing to learn
};

// By the timetable's time at which what they carry is ready. All stages keep to that one order, so none can wait for
// an exchange that waits for it.
std::map<int, Instruction> exchanges_of(int stage, const std::vector<std::vector<PipelineAction>>& table,
                                        const ActionWriter& writer) {
  const int stages = static_cast<int>(table.size());
  std::map<int, Instruction> exchanges;
  for (int sender = 0; sender < stages; ++sender) {
    for (const PipelineAction& turn : table[sender]) {
      const std::optional<Resource> product = writer.product_of(turn);
      if (!product || (sender != stage && product->stage_after(sender, stages) != stage)) continue;
      const Instruction empty{.op = Instruction::exchange, .micro_batch = turn.micro_batch, .among = Axis::stage};
      Instruction& exchange = exchanges.try_emplace(turn.ends_at, empty).first->second;
      (sender == stage ? exchange.reads : exchange.writes).push_back(*product);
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
  for (const PipelineAction& turn : table[stage]) {
    post_exchanges_before(turn.ends_at);
    writer.write(turn, program);
  }
  post_exchanges_before(std::numeric_limits<int>::max());
  return program;
}

}  // namespace braid::engine
