#include "engine/schedule/activation_offload.h"

#include <map>
#include <set>

namespace braid::engine {
namespace {

// One unit runs during the evict and another during the fetch. With only those two between a forward and its backward,
// as near the head, offloading would save no memory.
constexpr int kFewestUnitsBetween = 3;

std::set<Resource> long_lived_saved_tensors(const Program& program, const ModelSpec& model) {
  std::map<Resource, int> forward_at;
  std::set<Resource> found;
  int units_run = 0;
  for (const Instruction& instruction : program) {
    if (!instruction.runs_unit()) continue;
    const Resource unit_saved{Resource::saved, instruction.target, instruction.micro_batch};
    ++units_run;
    if (instruction.op == Instruction::forward) forward_at[unit_saved] = units_run;
    if (model.units[instruction.target].kind == UnitKind::embedding) continue;
    if (units_run - forward_at[unit_saved] > kFewestUnitsBetween) found.insert(unit_saved);
  }
  return found;
}

}  // namespace

void offload_activations(Program& program, const ModelSpec& model) {
  const std::set<Resource> offloaded_activations = long_lived_saved_tensors(program, model);
  // Each offload slot serves saved tensors of one size. Otherwise, in a long step, every slot would grow to the largest
  // size.
  using Slot = std::tuple<int, bool, std::optional<Resource>>;
  std::vector<Slot> slots;
  Program out;
  for (Instruction& instruction : program) {
    const int unit = instruction.target;
    const int micro_batch = instruction.micro_batch;
    const Resource unit_saved{Resource::saved, unit, micro_batch};
    if (!instruction.runs_unit() || !offloaded_activations.contains(unit_saved)) {
      out.push_back(std::move(instruction));
      continue;
    }
    // A forward takes the first free slot, and its backward finds that slot again and frees it.
    const bool is_forward = instruction.op == Instruction::forward;
    const Slot free{model.units[unit].same_work_as, instruction.recompute, std::nullopt};
    const Slot taken{model.units[unit].same_work_as, instruction.recompute, unit_saved};
    const auto slot_index = std::ranges::find(slots, is_forward ? free : taken) - slots.begin();
    if (slot_index == std::ssize(slots)) slots.emplace_back();
    slots[slot_index] = is_forward ? taken : free;
    const Resource slot{Resource::activation_offload, static_cast<int>(slot_index)};
    if (is_forward) {
      out.push_back(std::move(instruction));
      out.push_back({Instruction::evict, unit, micro_batch, {unit_saved}, {slot}});
    } else {
      const Resource unit_restored{Resource::restored, unit, micro_batch};
      std::ranges::replace(instruction.reads, unit_saved, unit_restored);
      out.push_back({Instruction::fetch, unit, micro_batch, {slot}, {unit_restored}});
      out.push_back(std::move(instruction));
    }
  }
  program = std::move(out);
}

}  // namespace braid::engine
