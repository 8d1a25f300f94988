#include "model/layers/ulysses.h"

#include <deque>

#include "backend/ops/rows.h"
#include "base/arithmetic.h"
#include "model/layers/attend.h"

namespace braid::nn {
namespace {

// The query heads that one rank handles in one attention call: whole GQA groups, or a part of one group.
struct HeadRun {
  int rank;
  int64_t first_query;
  int64_t queries;
  int64_t first_kv;
  int64_t kvs;

  Tensor queries_of(const Tensor& heads) const { return heads.narrow(1, first_query, queries); }
  Tensor kvs_of(const Tensor& heads) const { return heads.narrow(1, first_kv, kvs); }
};

// Ranks differ by at most one query head. If a GQA group is split between ranks, each of them gets its KV head.
std::vector<HeadRun> partition_heads(const ops::Qkv& qkv, int ranks) {
  const int64_t heads = qkv.q.size(1);
  const int64_t group = heads / qkv.k.size(1);
  std::vector<HeadRun> runs;
  for (int rank = 0; rank < ranks; ++rank) {
    const int64_t end = heads * (rank + 1) / ranks;
    for (int64_t first = heads * rank / ranks; first < end; first += runs.back().queries) {
      const int64_t groups = first % group == 0 ? (end - first) / group : 0;
      const int64_t queries = groups > 0 ? groups * group : std::min(end, round_up(first + 1, group)) - first;
      runs.push_back({.rank = rank,
                      .first_query = first,
                      .queries = queries,
                      .first_kv = first / group,
                      .kvs = std::max<int64_t>(groups, 1)});
    }
  }
  return runs;
}

// One all-to-all between tensors that are sharded by token and tensors that are sharded by head.
class AllToAll {
 public:
  explicit AllToAll(const Pass& pass)
      : context_(pass.context), comm_(pass.batch.sequence), total_tokens_(pass.batch.all_rows) {}

  // Pairs this rank's tokens of some heads with the tensor of all their tokens, which only `owner` holds. On `owner`,
  // returns that tensor: `whole` if it is defined, else a new one.
  Tensor pair(int owner, const Tensor& own_tokens, Tensor whole = {}) {
    by_tokens_.push_back({owner, own_tokens});
    if (owner != comm_.rank()) return {};
    if (!whole.defined()) whole = context_.activations({total_tokens_, own_tokens.size(1), own_tokens.size(2)});
    for (int peer = 0; peer < comm_.size(); ++peer)
      by_heads_.push_back({peer, whole.slice(0, peer, total_tokens_, comm_.size())});
    return whole;
  }

  ops::Qkv pair(const HeadRun& run, const ops::Qkv& own_tokens) {
    return {pair(run.rank, run.queries_of(own_tokens.q)), pair(run.rank, run.kvs_of(own_tokens.k)),
            pair(run.rank, run.kvs_of(own_tokens.v))};
  }

  void to_heads() { move(by_tokens_, by_heads_, false); }
  void to_tokens(bool accumulate) { move(by_heads_, by_tokens_, accumulate); }

 private:
  // The views are strided, so they are copied through contiguous buffers.
  void move(const comm::Comm::Transfers& from, const comm::Comm::Transfers& to, bool accumulate) {
    std::deque<Tensor> local_views;
    comm::Comm::Transfers sends;
    for (const auto& [peer, view] : from) {
      if (peer == comm_.rank()) {
        local_views.push_back(view);
      } else {
        sends.push_back({peer, context_.activations(view.sizes())});
        ops::copy(context_, view, sends.back().tensor);
        context_.op_cost().sent_bytes += static_cast<int64_t>(view.nbytes());
      }
    }
    std::vector<Tensor> arrivals;
    comm::Comm::Transfers receives;
    for (const auto& [peer, view] : to) {
      if (peer == comm_.rank()) {
        arrivals.push_back(local_views.front());
        local_views.pop_front();
      } else {
        arrivals.push_back(context_.activations(view.sizes()));
        receives.push_back({peer, arrivals.back()});
      }
    }
    if (!context_.dry()) comm_.exchange(sends, receives);
    for (size_t i = 0; i < to.size(); ++i) {
      if (accumulate) {
        ops::add(context_, to[i].tensor, arrivals[i]);
      } else {
        ops::copy(context_, arrivals[i], to[i].tensor);
      }
    }
  }

  ops::Context& context_;
  comm::Comm& comm_;
  int64_t total_tokens_;
  comm::Comm::Transfers by_tokens_;
  comm::Comm::Transfers by_heads_;
};

}  // namespace

Tensor attend_over_ranks(const Pass& pass, const ops::Qkv& qkv, const AttentionScores& scores) {
  const std::vector<HeadRun> runs = partition_heads(qkv, pass.batch.sequence.size());
  AllToAll inputs(pass);
  std::vector<ops::Qkv> whole(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) whole[i] = inputs.pair(runs[i], qkv);
  inputs.to_heads();

  Tensor out = pass.context.activations(qkv.q.sizes());
  AllToAll outputs(pass);
  for (size_t i = 0; i < runs.size(); ++i)
    outputs.pair(runs[i].rank, runs[i].queries_of(out),
                 whole[i].q.defined() ? attend(pass, whole[i], scores) : Tensor());
  outputs.to_tokens(false);
  return out;
}

void attend_over_ranks_backward(const Pass& pass, const AttentionScores& scores, const Tensor& out_gradient,
                                const ops::Qkv& gradients) {
  const std::vector<HeadRun> runs = partition_heads(gradients, pass.batch.sequence.size());
  AllToAll outputs(pass);
  std::vector<Tensor> whole(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) whole[i] = outputs.pair(runs[i].rank, runs[i].queries_of(out_gradient));
  outputs.to_heads();

  AllToAll inputs(pass);
  for (size_t i = runs.size(); i-- > 0;) {
    const ops::Qkv whole_gradients = inputs.pair(runs[i], gradients);
    if (whole[i].defined()) attend_backward(pass, scores, whole[i], whole_gradients);
  }
  // A KV head that several runs used gets the sum of their gradients.
  for (const Tensor& gradient : {gradients.q, gradients.k, gradients.v}) ops::clear(pass.context, gradient);
  inputs.to_tokens(true);
}

}  // namespace braid::nn
