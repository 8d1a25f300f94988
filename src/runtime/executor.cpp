#include "runtime/executor.h"

#include <cmath>

#include "ops/optimizer.h"

namespace braid {
namespace {

using enum Resource::Kind;

class Executor {
 public:
  Executor(ops::Context& context, const Model& model, const ParamStore& store, const StepInputs& inputs)
      : context_(context), model_(model), groups_(store.groups()), inputs_(inputs) {}

  void run(const Instruction& instruction) {
    switch (instruction.op) {
      case Instruction::load:
        return load(instruction.micro_batch);
      case Instruction::forward:
        return forward(instruction);
      case Instruction::backward:
        return backward(instruction);
      case Instruction::measure:
        return measure(instruction.target);
      case Instruction::clip:
        return clip();
      case Instruction::update:
        return update(instruction.target);
      case Instruction::release:
        return release(instruction);
    }
  }

  StepOutputs outputs() { return {tensors_[{activation, static_cast<int>(model_.units.size())}], norm_}; }

 private:
  void load(int micro_batch) {
    const auto loaded = batches_.try_emplace({batch, 0, micro_batch}, context_, inputs_.micro_batches[micro_batch],
                                             model_.rope, inputs_.noise);
    tensors_[{activation, 0, micro_batch}] = loaded.first->second.tokens;
  }

  void forward(const Instruction& instruction) {
    const auto& [op, unit, micro_batch, reads, writes] = instruction;
    const Resource kept{stash, unit, micro_batch};
    Stash nothing(false);
    Stash& unit_stash = instruction.writes_to(kept) ? stashes_.try_emplace(kept, true).first->second : nothing;
    tensors_[{activation, unit + 1, micro_batch}] =
        model_.units[unit]->forward(pass(instruction, unit_stash), tensors_.at({activation, unit, micro_batch}));
  }

  void backward(const Instruction& instruction) {
    const auto& [op, unit, micro_batch, reads, writes] = instruction;
    // The last unit has no gradient coming in: it asks the objective.
    const auto incoming = tensors_.find({activation_gradient, unit + 1, micro_batch});
    tensors_[{activation_gradient, unit, micro_batch}] =
        model_.units[unit]->backward(pass(instruction, stashes_.at({stash, unit, micro_batch})),
                                     incoming == tensors_.end() ? Tensor() : incoming->second);
  }

  // Lends the unit the groups that its instruction declares, and no others.
  Pass pass(const Instruction& instruction, Stash& unit_stash) {
    params_.take_back();
    for (const Resource& read : instruction.reads) {
      if (read.kind == weights) params_.lend_weights(read.index, groups_[read.index].weights);
    }
    for (const Resource& written : instruction.writes) {
      if (written.kind == gradients) params_.lend_gradients(written.index, groups_[written.index].gradients);
    }
    return {context_,      batches_.at({batch, 0, instruction.micro_batch}), params_, unit_stash, inputs_.objective,
            inputs_.decode};
  }

  void measure(int group) {
    if (!squares_.defined()) squares_ = context_.zeros({std::ssize(groups_)});
    ops::sum_of_squares(context_, groups_[group].gradients, squares_[group]);
  }

  // The step's one wait for the device.
  void clip() {
    const std::vector<float> sums = context_.download(squares_);
    norm_ = std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
  }

  void update(int group) {
    if (std::isfinite(norm_)) inputs_.optimizer.update(context_, groups_[group], norm_);
  }

  void release(const Instruction& instruction) {
    for (const Resource& resource : instruction.writes) {
      batches_.erase(resource);
      tensors_.erase(resource);
      stashes_.erase(resource);
    }
  }

  ops::Context& context_;
  const Model& model_;
  const std::vector<ParamGroup>& groups_;
  const StepInputs& inputs_;
  Params params_;
  std::map<Resource, DeviceBatch> batches_;
  std::map<Resource, Tensor> tensors_;
  std::map<Resource, Stash> stashes_;
  Tensor squares_;
  double norm_ = 0;
};

}  // namespace

StepOutputs execute(const Program& program, ops::Context& context, const Model& model, const ParamStore& store,
                    const StepInputs& inputs) {
  Executor executor(context, model, store, inputs);
  for (const Instruction& instruction : program) executor.run(instruction);
  return executor.outputs();
}

}  // namespace braid
