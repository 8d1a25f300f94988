#include "schedule/passes.h"

#include <ranges>
#include <set>

#include "schedule/sharding.h"

namespace braid {
namespace {

using enum Resource::Kind;

int unit_count(const ModelSpec& model) {
  return static_cast<int>(model.units.size());
}

// Backward stops here: the units below have nothing to learn.
int first_trained_unit(const ModelSpec& model) {
  const auto trained = [&](const UnitSpec& unit) {
    return std::ranges::any_of(unit.groups, [&](int group) { return model.groups[group].trainable; });
  };
  return static_cast<int>(std::ranges::find_if(model.units, trained) - model.units.begin());
}

Instruction compute(Instruction::Op op, const ModelSpec& model, int unit, int micro_batch) {
  Instruction instruction{op, unit, micro_batch, {{batch, 0, micro_batch}}};
  for (const int group : model.units[unit].groups) instruction.reads.push_back({weights, group});
  return instruction;
}

void add_forwards(Program& program, const ModelSpec& model, int micro_batch, int first_stashing_unit) {
  program.push_back({Instruction::load, 0, micro_batch, {}, {{batch, 0, micro_batch}, {activation, 0, micro_batch}}});
  for (int unit = 0; unit < unit_count(model); ++unit) {
    Instruction& forward = program.emplace_back(compute(Instruction::forward, model, unit, micro_batch));
    forward.reads.push_back({activation, unit, micro_batch});
    forward.writes.push_back({activation, unit + 1, micro_batch});
    if (unit >= first_stashing_unit) forward.writes.push_back({stash, unit, micro_batch});
  }
}

void add_backwards(Program& program, const ModelSpec& model, int micro_batch, int lowest_unit) {
  for (int unit = unit_count(model) - 1; unit >= lowest_unit; --unit) {
    Instruction& backward = program.emplace_back(compute(Instruction::backward, model, unit, micro_batch));
    backward.reads.push_back({stash, unit, micro_batch});
    if (unit + 1 < unit_count(model)) backward.reads.push_back({activation_gradient, unit + 1, micro_batch});
    backward.writes.push_back({activation_gradient, unit, micro_batch});
    for (const int group : model.units[unit].groups) {
      if (model.groups[group].trainable) backward.writes.push_back({gradients, group});
    }
  }
}

Program order_compute(const ModelSpec& model, int micro_batches) {
  Program program;
  const int lowest_unit = first_trained_unit(model);
  for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
    add_forwards(program, model, micro_batch, lowest_unit);
    add_backwards(program, model, micro_batch, lowest_unit);
  }
  return program;
}

// The first unit keeps only token ids, and the last already does its work in backward.
void mark_recompute(Program& program, const ModelSpec& model) {
  for (Instruction& instruction : program) {
    const bool stashes = instruction.op == Instruction::backward ||
                         instruction.writes_to({stash, instruction.target, instruction.micro_batch});
    instruction.recompute = stashes && instruction.target > 0 && instruction.target + 1 < unit_count(model);
  }
}

// Clipping is exact, so no group is updated before every group is measured.
void add_update(Program& program, const ModelSpec& model) {
  auto trained = std::views::iota(0, static_cast<int>(model.groups.size())) |
                 std::views::filter([&](int group) { return model.groups[group].trainable; });
  Instruction clip{Instruction::clip, 0, 0, {}, {{norm}}, Axis::everyone};
  // In the order in which the reductions end.
  for (const int group : trained | std::views::reverse) {
    program.push_back({Instruction::measure, group, 0, {{gradients, group}}, {{squares, group}}});
    clip.reads.push_back({squares, group});
  }
  program.push_back(clip);
  for (const int group : trained) {
    program.push_back(
        {Instruction::update, group, 0, {{norm}, {gradients, group}}, {{weights, group}, {moments, group}}});
  }
}

// A release waits for the last use. After one in the background, a unit runs first, so that the two overlap.
size_t release_point(const Program& program, size_t last_use) {
  if (!program[last_use].in_background()) return last_use;
  const auto next = std::find_if(program.begin() + last_use, program.end(), [](const Instruction& instruction) {
    return instruction.runs_unit() || instruction.op == Instruction::clip;
  });
  return std::min<size_t>(next - program.begin(), program.size() - 1);
}

// Frees each transient resource after its last use, except the `results`.
void add_releases(Program& program, std::set<Resource> results = {}) {
  std::set<Resource> needed_later = std::move(results);
  std::vector<std::vector<Resource>> freed_after(program.size());
  for (size_t at = program.size(); at-- > 0;) {
    for (const auto* used : {&program[at].reads, &program[at].writes}) {
      for (const Resource& resource : *used) {
        if (resource.transient() && needed_later.insert(resource).second)
          freed_after[release_point(program, at)].push_back(resource);
      }
    }
  }
  Program released;
  for (size_t at = 0; at < program.size(); ++at) {
    released.push_back(std::move(program[at]));
    if (!freed_after[at].empty())
      released.push_back({.op = Instruction::release, .writes = std::move(freed_after[at])});
  }
  program = std::move(released);
}

}  // namespace

Program train_program(const ModelSpec& model, const Strategy& strategy, int micro_batches) {
  Program program = order_compute(model, micro_batches);
  if (strategy.recompute) mark_recompute(program, model);
  add_gathers(program, model, strategy);
  add_reductions(program, model, strategy);
  add_update(program, model);
  hoist_prefetches(program, model, strategy);
  add_releases(program);
  return program;
}

Program forward_program(const ModelSpec& model, const Strategy& strategy, int micro_batches) {
  Program program;
  std::set<Resource> results;
  for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
    add_forwards(program, model, micro_batch, unit_count(model));
    results.insert({activation, unit_count(model), micro_batch});
  }
  add_gathers(program, model, strategy);
  hoist_prefetches(program, model, strategy);
  add_releases(program, std::move(results));
  return program;
}

}  // namespace braid
