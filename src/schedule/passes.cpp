#include "schedule/passes.h"

#include <ranges>
#include <set>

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

// Clipping is exact, so no group is updated before every group is measured.
void add_update(Program& program, const ModelSpec& model) {
  auto trained = std::views::iota(0, static_cast<int>(model.groups.size())) |
                 std::views::filter([&](int group) { return model.groups[group].trainable; });
  Instruction clip{Instruction::clip, 0, 0, {}, {{norm}}};
  for (const int group : trained) {
    program.push_back({Instruction::measure, group, 0, {{gradients, group}}, {{squares, group}}});
    clip.reads.push_back({squares, group});
  }
  program.push_back(clip);
  for (const int group : trained) {
    program.push_back(
        {Instruction::update, group, 0, {{norm}, {gradients, group}}, {{weights, group}, {moments, group}}});
  }
}

// Frees each transient resource after its last use, except the `results`.
void add_releases(Program& program, std::set<Resource> results = {}) {
  std::set<Resource> needed_later = std::move(results);
  Program reversed;
  for (Instruction& instruction : program | std::views::reverse) {
    Instruction release{Instruction::release};
    for (const auto* used : {&instruction.reads, &instruction.writes}) {
      for (const Resource& resource : *used) {
        if (resource.transient() && needed_later.insert(resource).second) release.writes.push_back(resource);
      }
    }
    if (!release.writes.empty()) reversed.push_back(std::move(release));
    reversed.push_back(std::move(instruction));
  }
  program.assign(std::make_move_iterator(reversed.rbegin()), std::make_move_iterator(reversed.rend()));
}

}  // namespace

Program train_program(const ModelSpec& model, int micro_batches) {
  Program program = order_compute(model, micro_batches);
  add_update(program, model);
  add_releases(program);
  return program;
}

Program forward_program(const ModelSpec& model) {
  Program program;
  add_forwards(program, model, 0, unit_count(model));
  add_releases(program, {{activation, unit_count(model)}});
  return program;
}

}  // namespace braid
