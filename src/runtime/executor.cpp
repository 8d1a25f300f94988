#include "runtime/executor.h"

#include <cmath>

#include "comm/messages.h"
#include "nn/recompute.h"
#include "ops/optimizer.h"

namespace braid {
namespace {

using enum Resource::Kind;

// All that an instruction does after its buffers are made. For the background, it holds its tensors by value: a
// failure may end the executor while a lane still waits for a peer.
using Work = std::function<void()>;

const Resource* find_kind(const std::vector<Resource>& resources, Resource::Kind kind) {
  const auto found = std::ranges::find(resources, kind, &Resource::kind);
  return found == resources.end() ? nullptr : &*found;
}

class Executor {
 public:
  Executor(ops::Context& context, const Model& model, const ParamStore& store, World& world, const StepInputs& inputs)
      : context_(context), model_(model), store_(store), groups_(store.groups()), world_(world), inputs_(inputs) {}

  StepOutputs run(const Program& program) {
    const std::vector<std::vector<int>> waits = waits_of(program);
    std::vector<ops::Lane::Fence> fences(program.size());
    for (size_t at = 0; at < program.size(); ++at) {
      std::vector<ops::Lane::Fence> before;
      for (const int earlier : waits[at]) {
        if (fences[earlier].lane != nullptr) before.push_back(fences[earlier]);
      }
      fences[at] = issue(program[at], std::move(before));
      if (inputs_.after_each) inputs_.after_each(program[at]);
    }
    for (const ops::Lane::Fence& fence : fences) fence.wait();

    StepOutputs outputs{.gradient_norm = norm_};
    for (const auto& [resource, tensor] : tensors_) outputs.outputs.push_back(tensor);
    return outputs;
  }

 private:
  ops::Lane::Fence issue(const Instruction& instruction, std::vector<ops::Lane::Fence> before) {
    Work work = prepare(instruction);
    if (context_.dry()) {
      if (!instruction.among && instruction.op != Instruction::gather) work();
      return {};
    }
    const Axis lane = instruction.lane();
    Work task = [work = std::move(work), before = std::move(before), lane, &disturb = world_.disturb,
                 trace = inputs_.trace, name = inputs_.trace ? describe(instruction, model_.spec) : "",
                 micro_batch = instruction.micro_batch] {
      const int64_t queued = Trace::now();
      for (const ops::Lane::Fence& fence : before) fence.wait();
      if (trace && !before.empty()) trace->add(lane, "wait", micro_batch, queued);
      const int64_t begin = Trace::now();
      if (disturb) disturb(lane);
      work();
      if (trace) trace->add(lane, name, micro_batch, begin);
    };
    if (instruction.in_background()) return world_.lane(lane).push(std::move(task));
    task();
    return {};
  }

  Work prepare(const Instruction& instruction) {
    switch (instruction.op) {
      case Instruction::load:
        return [&] { load(instruction.micro_batch); };
      case Instruction::forward:
        return [&] { forward(instruction); };
      case Instruction::backward:
        return [&] { backward(instruction); };
      case Instruction::gather:
        return gather(instruction);
      case Instruction::reduce:
        return reduce(instruction);
      case Instruction::all_reduce:
        return all_reduce(instruction.target);
      case Instruction::measure:
        return [&] { measure(instruction.target); };
      case Instruction::clip:
        return [&] { clip(); };
      case Instruction::update:
        return [&] { update(instruction.target); };
      case Instruction::release:
        break;
    }
    return [&] { release(instruction); };
  }

  void load(int micro_batch) {
    const auto loaded = batches_.try_emplace({batch, 0, micro_batch}, context_, inputs_.micro_batches[micro_batch],
                                             model_.rope, inputs_.noise);
    tensors_[{activation, 0, micro_batch}] = loaded.first->second.tokens;
  }

  void forward(const Instruction& instruction) {
    const int unit = instruction.target;
    const int micro_batch = instruction.micro_batch;
    const Resource kept{stash, unit, micro_batch};
    Stash nothing(false);
    Stash& unit_stash = instruction.writes_to(kept) ? stashes_.try_emplace(kept, true).first->second : nothing;
    tensors_[{activation, unit + 1, micro_batch}] =
        run_unit(&Layer::forward, instruction, unit_stash, tensors_.at({activation, unit, micro_batch}));
  }

  void backward(const Instruction& instruction) {
    const int unit = instruction.target;
    const int micro_batch = instruction.micro_batch;
    // The last unit has no gradient coming in: it asks the objective.
    const Resource* incoming = find_kind(instruction.reads, activation_gradient);
    tensors_[{activation_gradient, unit, micro_batch}] =
        run_unit(&Layer::backward, instruction, stashes_.at({stash, unit, micro_batch}),
                 incoming != nullptr ? tensors_.at(*incoming) : Tensor());
  }

  Tensor run_unit(decltype(&Layer::forward) direction, const Instruction& instruction, Stash& unit_stash,
                  const Tensor& input) {
    const Layer& unit = *model_.units[instruction.target];
    const Recompute recomputed(unit);
    Tensor output = ((instruction.recompute ? recomputed : unit).*direction)(pass(instruction, unit_stash), input);
    params_.take_back();
    return output;
  }

  // Lends the unit the groups that its instruction declares, and no others.
  Pass pass(const Instruction& instruction, Stash& unit_stash) {
    for (const Resource& read : instruction.reads) {
      if (read.kind == weights) params_.lend_weights(read.index, groups_[read.index].whole_weights);
      if (read.kind == gathered) params_.lend_weights(read.index, tensors_.at(read));
    }
    for (const Resource& written : instruction.writes) {
      if (written.kind == gradients) params_.lend_gradients(written.index, groups_[written.index].whole_gradients);
      if (written.kind != unreduced) continue;
      params_.lend_gradients(written.index, tensors_[written] = groups_[written.index].new_whole_gradients(context_));
      params_.restart_gradients(written.index);
    }
    return {context_,      batches_.at({batch, 0, instruction.micro_batch}), params_, unit_stash, inputs_.objective,
            inputs_.decode};
  }

  Work gather(const Instruction& instruction) {
    const ParamGroup& group = groups_[instruction.target];
    Tensor whole = group.whole_weights;
    if (const Resource* fresh = find_kind(instruction.writes, gathered)) {
      const DType type = group.spec.trainable ? context_.precision() : ops::dtype_of(group.weights);
      whole = tensors_[*fresh] = context_.empty({group.placement.whole_elements()}, ops::scalar_type(type));
    }
    return [whole, shard = group.weights, comm = instruction.among ? &world_.comm(Axis::shard) : nullptr] {
      if (!shard.is_alias_of(whole)) (comm != nullptr ? comm->own_part(whole) : whole).copy_(shard);
      if (comm != nullptr) comm->all_gather(whole);
    };
  }

  Work reduce(const Instruction& instruction) {
    const ParamGroup& group = groups_[instruction.target];
    const Resource* fresh = find_kind(instruction.reads, unreduced);
    return [whole = fresh != nullptr ? tensors_.at(*fresh) : group.whole_gradients, shard = group.gradients,
            accumulate = instruction.reads_from({gradients, instruction.target}), &comm = world_.comm(Axis::shard),
            staging = store_.staging(Axis::shard)] {
      comm.reduce_scatter(whole, staging);
      if (!shard.is_alias_of(whole)) accumulate ? shard.add_(comm.own_part(whole)) : shard.copy_(comm.own_part(whole));
    };
  }

  Work all_reduce(int group) {
    return [shard = groups_[group].gradients, &comm = world_.comm(Axis::replica),
            staging = store_.staging(Axis::replica)] { comm.all_reduce(shard, staging); };
  }

  void measure(int group) {
    if (!squares_.defined()) squares_ = context_.zeros({std::ssize(groups_)});
    ops::sum_of_squares(context_, groups_[group].gradients, squares_[group]);
  }

  // The step's one wait for the device. Replicas are equal by now, so only the first counts.
  void clip() {
    const std::vector<float> sums = context_.download(squares_);
    const double own = world_.comm(Axis::replica).rank() == 0 ? std::accumulate(sums.begin(), sums.end(), 0.0) : 0;
    norm_ = std::sqrt(sum_over_ranks(world_.everyone(), {own})[0]) / inputs_.optimizer.loss_scale;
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
  const ParamStore& store_;
  const std::vector<ParamGroup>& groups_;
  World& world_;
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
                    World& world, const StepInputs& inputs) {
  return Executor(context, model, store, world, inputs).run(program);
}

}  // namespace braid
