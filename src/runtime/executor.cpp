#include "runtime/executor.h"

#include <cmath>

#include "comm/messages.h"
#include "nn/recompute.h"
#include "ops/optimizer.h"
#include "runtime/shard_moves.h"

namespace braid {
namespace {

using enum Resource::Kind;

const Resource* find_kind(const std::vector<Resource>& resources, Resource::Kind kind) {
  const auto found = std::ranges::find(resources, kind, &Resource::kind);
  return found == resources.end() ? nullptr : &*found;
}

class Executor {
 public:
  Executor(ops::Context& context, const Model& model, const ParamStore& store, World& world, const StepInputs& inputs)
      : context_(context),
        model_(model),
        store_(store),
        groups_(store.groups()),
        world_(world),
        inputs_(inputs),
        moves_(context, store, world) {}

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
      if (instruction.runs_unit() || (!instruction.among && instruction.op != Instruction::gather)) work();
      return {};
    }
    const Axis lane = instruction.lane();
    Work task = [work = std::move(work), before = std::move(before), lane, &disturb = world_.disturb,
                 trace = inputs_.trace, name = inputs_.trace ? describe(instruction, model_.spec) : "",
                 micro_batch = instruction.micro_batch] {
      const auto now = [&] { return trace ? trace->now() : Trace::Instant(); };
      const Trace::Instant queued = now();
      for (const ops::Lane::Fence& fence : before) fence.wait();
      if (trace && !before.empty()) trace->add(lane, "wait", micro_batch, queued);
      const Trace::Instant begin = now();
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
      case Instruction::exchange:
        return exchange(instruction);
      case Instruction::gather:
        return gather(instruction);
      case Instruction::reduce:
        return reduce(instruction);
      case Instruction::all_reduce:
        return moves_.all_reduce(groups_[instruction.target], instruction.lane());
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
                                             world_.comm(Axis::sequence), model_.rope, inputs_.noise);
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

  // Every stage has the batches, so it knows the shape of what it receives with no handshake.
  Work exchange(const Instruction& instruction) {
    Comm& stages = world_.comm(Axis::stage);
    const RowShare share = world_.comm(Axis::sequence).row_share();
    Comm::Transfers sends;
    Comm::Transfers receives;
    for (const Resource& sent : instruction.reads)
      sends.push_back({sent.stage_after(stages.rank(), stages.size()), tensors_.at(sent)});
    for (const Resource& received : instruction.writes) {
      const int64_t rows = share.count_of(inputs_.micro_batches[received.instance].rows());
      tensors_[received] = context_.activations({rows, model_.spec.width});
      receives.push_back({received.stage_before(stages.rank(), stages.size()), tensors_[received]});
    }
    return [&stages, sends = std::move(sends), receives = std::move(receives)] { stages.exchange(sends, receives); };
  }

  Work gather(const Instruction& instruction) {
    const ParamGroup& group = groups_[instruction.target];
    const Resource& from = instruction.reads[0];
    const Resource& into = instruction.writes[0];
    if (into.transient() && into != from) {
      const Placement& placement = group.placement;
      const DType type = group.spec.trainable ? context_.precision() : ops::dtype_of(group.weights);
      tensors_[into] = context_.empty({into.kind == node_copy ? placement.part_elements() : placement.whole_elements()},
                                      ops::scalar_type(type));
    }
    return moves_.gather(group, instruction.among, from.transient() ? tensors_.at(from) : group.weights_to_gather(),
                         into.transient() ? tensors_.at(into) : group.whole_weights);
  }

  Work reduce(const Instruction& instruction) {
    const ParamGroup& group = groups_[instruction.target];
    const Resource& whole = instruction.reads[0];
    return moves_.reduce(group, instruction.lane(), whole.transient() ? tensors_.at(whole) : group.whole_gradients,
                         instruction.reads_from({gradients, instruction.target}));
  }

  void measure(int group) {
    if (!squares_.defined()) squares_ = context_.zeros({std::ssize(groups_)});
    if (groups_[group].at_home) ops::sum_of_squares(context_, groups_[group].gradients, squares_[group]);
  }

  // The step's one wait for the device. Replicas are equal by now, so only the first counts.
  void clip() {
    if (!squares_.defined()) squares_ = context_.zeros({1});
    const std::vector<float> sums = context_.download(squares_);
    const double own = world_.comm(Axis::replica).rank() == 0 ? std::accumulate(sums.begin(), sums.end(), 0.0) : 0;
    norm_ = std::sqrt(sum_over_ranks(world_.everyone(), {own})[0]) / inputs_.optimizer.loss_scale;
    if (!std::isfinite(norm_)) store_.clear_spoilt_gradients(context_);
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
  ShardMoves moves_;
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
