#include "schedule/program.h"

#include <array>
#include <map>

#include <fmt/format.h>

namespace braid {
namespace {

// The latest instruction on each lane that did something.
struct Latest {
  std::array<int, kAxes> on_lane{};

  Latest() { on_lane.fill(-1); }
  void include(const Latest& other) {
    for (int lane = 0; lane < kAxes; ++lane) on_lane[lane] = std::max(on_lane[lane], other.on_lane[lane]);
  }
};

}  // namespace

std::vector<std::vector<int>> waits_of(const Program& program) {
  std::map<Resource, Latest> writers;
  std::map<Resource, Latest> readers;
  std::vector<std::vector<int>> waits;
  for (const Instruction& instruction : program) {
    Latest conflicts;
    for (const Resource& read : instruction.reads) conflicts.include(writers[read]);
    for (const Resource& written : instruction.writes) {
      conflicts.include(writers[written]);
      conflicts.include(readers[written]);
    }
    const int own_lane = static_cast<int>(instruction.lane());
    const int position = static_cast<int>(waits.size());
    conflicts.on_lane[own_lane] = -1;
    std::ranges::copy_if(conflicts.on_lane, std::back_inserter(waits.emplace_back()), [](int at) { return at >= 0; });
    for (const Resource& read : instruction.reads) readers[read].on_lane[own_lane] = position;
    for (const Resource& written : instruction.writes) writers[written].on_lane[own_lane] = position;
  }
  return waits;
}

std::string describe(const Instruction& instruction, const ModelSpec& model) {
  using enum Instruction::Op;
  constexpr std::array kNames{"load",       "forward", "backward", "gather", "reduce",
                              "all_reduce", "measure", "clip",     "update", "release"};
  const Instruction::Op op = instruction.op;
  if (op == load || op == clip || op == release) return kNames[op];
  const int target = instruction.target;
  return fmt::format("{} {}", kNames[op],
                     instruction.runs_unit() ? model.units[target].name : model.groups[target].name);
}

}  // namespace braid
