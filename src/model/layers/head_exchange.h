#pragma once

#include "model/layers/layer.h"

// Ulysses sequence parallelism. Each rank has some tokens of every head, and a mixer needs all tokens of some heads, so
// an all-to-all runs before it and after it.
namespace braid::nn {

// The heads that one rank handles in one call. A group of heads shares another, as query heads share a KV head. A run
// is whole groups, or a part of one.
struct HeadRun {
  int rank;
  int64_t first_head;
  int64_t heads;
  int64_t first_shared;
  int64_t shared;

  Tensor heads_of(const Tensor& all) const { return all.narrow(1, first_head, heads); }
  Tensor shared_of(const Tensor& all) const { return all.narrow(1, first_shared, shared); }
};

// Ranks differ by at most one head. If a group is split between ranks, each of them gets its shared head.
std::vector<HeadRun> partition_heads(int64_t heads, int64_t shared_heads, int ranks);

// One all-to-all between tensors that are sharded by token and tensors that are sharded by head.
class AllToAll {
 public:
  explicit AllToAll(const Pass& pass)
      : context_(pass.context), comm_(pass.batch.sequence), total_tokens_(pass.batch.all_rows) {}

  // Pairs this rank's tokens of some heads with the tensor of all their tokens, which only `owner` holds. On `owner`,
  // returns that tensor: `whole` if it is defined, else a new one.
  Tensor pair(int owner, const Tensor& own_tokens, Tensor whole = {});

  void to_heads() { move(by_tokens_, by_heads_, false); }
  void to_tokens(bool accumulate) { move(by_heads_, by_tokens_, accumulate); }

 private:
  void move(const comm::Comm::Transfers& from, const comm::Comm::Transfers& to, bool accumulate);

  ops::Context& context_;
  comm::Comm& comm_;
  int64_t total_tokens_;
  comm::Comm::Transfers by_tokens_;
  comm::Comm::Transfers by_heads_;
};

// Runs a mixer's work on all the tokens of this rank's heads, and returns this rank's tokens of all the results, which
// have `shape`. pair(exchange, run) returns a run's inputs, and work(run, inputs) its result.
template <typename Pair, typename Work>
Tensor on_own_heads(const Pass& pass, at::IntArrayRef shape, int64_t shared_heads, const Pair& pair, const Work& work) {
  const std::vector<HeadRun> runs = partition_heads(shape[1], shared_heads, pass.batch.sequence.size());
  AllToAll inputs(pass);
  std::vector<decltype(pair(inputs, runs[0]))> whole(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) whole[i] = pair(inputs, runs[i]);
  inputs.to_heads();

  Tensor out = pass.context.activations(shape);
  AllToAll outputs(pass);
  for (size_t i = 0; i < runs.size(); ++i) {
    const bool is_own = runs[i].rank == pass.batch.sequence.rank();
    outputs.pair(runs[i].rank, runs[i].heads_of(out), is_own ? work(runs[i], whole[i]) : Tensor());
  }
  outputs.to_tokens(false);
  return out;
}

}  // namespace braid::nn
