#include "engine/schedule/activation_offload.h"

#include <map>
#include <set>

namespace braid::engine {
namespace {

// One runs while a stash leaves and one while it returns. With no more than that between, as around the head, nothing
// would be saved.
constexpr int kFewestUnitsBetween = 3;

std::set<Resource> long_lived_saved_tensors(const Program& program) {
  std::map<Resource, int> made_at;
  std::set<Resource> found;
  int units_run = 0;
  for (const Instruction& instruction : program) {
    if (!instruction.runs_unit()) continue;
    const Resource kept{Resource::saved, instruction.target, instruction.micro_batch};
    ++units_run;
    if (instruction.op == Instruction::forward) made_at[kept] = units_run;
    // The first unit keeps only token ids.
    if (instruction.target > 0 && units_run - made_at[kept] > kFewestUnitsBetween) found.insert(kept);
  }
  return found;
}

}  // namespace

void offload_activations(Program& program, const ModelSpec& model) {
  const std::set<Resource> offloaded_activations = long_lived_saved_tensors(program);
  // Each serves stashes of one size, or a long step would come to have the largest in all of them.
  using Place = std::tuple<int, bool, std::optional<Resource>>;
  std::vector<Place> places;
  Program out;
  for (Instruction& instruction : program) {
    const int unit = instruction.target;
    const int micro_batch = instruction.micro_batch;
    const Resource kept{Resource::saved, unit, micro_batch};
    if (!instruction.runs_unit() || !offloaded_activations.contains(kept)) {
      out.push_back(std::move(instruction));
      continue;
    }
    // A forward takes the first free place, and its backward finds that again.
    const bool leaves = instruction.op == Instruction::forward;
    const Place free{model.units[unit].like, instruction.recompute, std::nullopt};
    const Place taken{model.units[unit].like, instruction.recompute, kept};
    const auto at = std::ranges::find(places, leaves ? free : taken) - places.begin();
    if (at == std::ssize(places)) places.emplace_back();
    places[at] = leaves ? taken : free;
    const Resource place{Resource::activation_offload, static_cast<int>(at)};
    if (leaves) {
      out.push_back(std::move(instruction));
      out.push_back({Instruction::evict, unit, micro_batch, {kept}, {place}});
    } else {
      const Resource back{Resource::restored, unit, micro_batch};
      std::ranges::replace(instruction.reads, kept, back);
      out.push_back({Instruction::fetch, unit, micro_batch, {place}, {back}});
      out.push_back(std::move(instruction));
    }
  }
  program = std::move(out);
}

}  // namespace braid::engine
