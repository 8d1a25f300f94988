#include "engine/schedule/program.h"

#include <array>
#include <map>

#include <fmt/ranges.h>

namespace braid::engine {
namespace {

// For each stream, the index of the last instruction that accessed a resource, or -1.
struct LastAccess {
  PerStream<int> on_stream;

  LastAccess() { on_stream.values.fill(-1); }
  void merge(const LastAccess& other) {
    for (const StreamId stream : kStreams) on_stream[stream] = std::max(on_stream[stream], other.on_stream[stream]);
  }
};

std::string describe_exchange(const Instruction& exchange) {
  std::vector<std::string> parts;
  for (const auto& [verb, resources] : {std::pair{"send", &exchange.reads}, std::pair{"receive", &exchange.writes}}) {
    for (const Resource& moved : *resources) {
      parts.push_back(
          fmt::format("{} {} {}", verb, moved.kind == Resource::activation ? "rows" : "gradient", moved.instance));
    }
  }
  return fmt::format("exchange ({})", fmt::join(parts, ", "));
}

}  // namespace

std::vector<std::vector<int>> waits_of(const Program& program) {
  std::map<Resource, LastAccess> writers;
  std::map<Resource, LastAccess> readers;
  std::vector<std::vector<int>> waits;
  for (const Instruction& instruction : program) {
    LastAccess conflicts;
    for (const Resource& read : instruction.reads) conflicts.merge(writers[read]);
    for (const Resource& written : instruction.writes) {
      conflicts.merge(writers[written]);
      conflicts.merge(readers[written]);
    }
    const StreamId own_stream = instruction.stream();
    const int position = static_cast<int>(waits.size());
    conflicts.on_stream[own_stream] = -1;
    std::vector<int>& own_waits = waits.emplace_back();
    std::ranges::copy_if(conflicts.on_stream.values, std::back_inserter(own_waits), [](int at) { return at >= 0; });
    for (const Resource& read : instruction.reads) readers[read].on_stream[own_stream] = position;
    for (const Resource& written : instruction.writes) writers[written].on_stream[own_stream] = position;
  }
  return waits;
}

std::string describe(const Instruction& instruction, const ModelSpec& model) {
  using enum Instruction::Op;
  constexpr std::array kNames{"load",  "forward", "backward", "exchange", "gather", "reduce", "all_reduce",
                              "fetch", "evict",   "measure",  "clip",     "update", "stream", "release"};
  const Instruction::Op op = instruction.op;
  if (op == exchange) return describe_exchange(instruction);
  if (op == load || op == clip || op == update_offloaded || op == release) return kNames[op];
  const int target = instruction.target;
  if (instruction.moves_saved_tensors())
    return fmt::format("{} activations of {}", kNames[op], model.units[target].name);
  return fmt::format("{} {}", kNames[op],
                     instruction.runs_unit() ? model.units[target].name : model.groups[target].name);
}

}  // namespace braid::engine
