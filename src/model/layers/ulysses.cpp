#include "model/layers/ulysses.h"

#include <deque>

#include "backend/ops/rows.h"
#include "base/arithmetic.h"
#include "model/layers/attend.h"

namespace braid::nn {
namespace {

// Query heads that one rank attends with in one call: whole groups, or a part of one group.
struct HeadRun {
  int rank;
  int64_t first_query;
  int64_t queries;
  int64_t first_kv;
  int64_t kvs;

  Tensor queries_of(const Tensor& heads) const { return heads.narrow(1, first_query, queries); }
  Tensor kvs_of(const Tensor& heads) const { return heads.narrow(1, first_kv, kvs); }
};

// Ranks differ by at most one query head. Where a group is split between ranks, each gets its KV head.
std::vector<HeadRun> partition_heads(const ops::Qkv& qkv, int ranks) {
  const int64_t heads = qkv.q.size(1);
  const int64_t group = heads / qkv.k.size(1);
  std::vector<HeadRun> runs;
  for (int rank = 0; rank < ranks; ++rank) {
    const int64_t end = heads * (rank + 1) / ranks;
    for (int64_t first = heads * rank / ranks; first < end; first += runs.back().queries) {
      const int64_t groups = first % group == 0 ? (end - first) / group : 0;
      const int64_t queries = groups > 0 ? groups * group : std::min(end, round_up(first + 1, group)) - first;
      runs.push_back({rank, first, queries, first / group, std::max<int64_t>(groups, 1)});
    }
  }
  return runs;
}

// One all-to-all, between views of each rank's rows and views of each rank's heads.
class AllToAll {
 public:
  explicit AllToAll(const Pass& pass)
      : context_(pass.context), comm_(pass.batch.sequence), rows_(pass.batch.all_rows) {}

  // Pairs this rank's rows of some heads with all their rows, which only `owner` has: `whole`, or else a new tensor.
  Tensor pair(int owner, const Tensor& own_rows, Tensor whole = {}) {
    by_rows_.push_back({owner, own_rows});
    if (owner != comm_.rank()) return {};
    if (!whole.defined()) whole = context_.activations({rows_, own_rows.size(1), own_rows.size(2)});
    for (int peer = 0; peer < comm_.size(); ++peer)
      by_heads_.push_back({peer, whole.slice(0, peer, rows_, comm_.size())});
    return whole;
  }

  ops::Qkv pair(const HeadRun& run, const ops::Qkv& own_rows) {
    return {pair(run.rank, run.queries_of(own_rows.q)), pair(run.rank, run.kvs_of(own_rows.k)),
            pair(run.rank, run.kvs_of(own_rows.v))};
  }

  void to_heads() { move(by_rows_, by_heads_, false); }
  void to_rows(bool accumulate) { move(by_heads_, by_rows_, accumulate); }

 private:
  // The views are strided, and what is sent must be dense.
  void move(const comm::Comm::Transfers& from, const comm::Comm::Transfers& to, bool accumulate) {
    std::deque<Tensor> staying;
    comm::Comm::Transfers sends;
    for (const auto& [peer, view] : from) {
      if (peer == comm_.rank()) {
        staying.push_back(view);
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
        arrivals.push_back(staying.front());
        staying.pop_front();
      } else {
        receives.push_back({peer, arrivals.emplace_back(context_.activations(view.sizes()))});
      }
    }
    if (!context_.dry()) comm_.exchange(sends, receives);
    for (size_t i = 0; i < to.size(); ++i)
      accumulate ? ops::add(context_, to[i].tensor, arrivals[i]) : ops::copy(context_, arrivals[i], to[i].tensor);
  }

  ops::Context& context_;
  comm::Comm& comm_;
  int64_t rows_;
  comm::Comm::Transfers by_rows_;
  comm::Comm::Transfers by_heads_;
};

}  // namespace

Tensor attend_over_ranks(const Pass& pass, const ops::Qkv& qkv, int64_t window) {
  const std::vector<HeadRun> runs = partition_heads(qkv, pass.batch.sequence.size());
  AllToAll inputs(pass);
  std::vector<ops::Qkv> whole(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) whole[i] = inputs.pair(runs[i], qkv);
  inputs.to_heads();

  Tensor out = pass.context.activations(qkv.q.sizes());
  AllToAll outputs(pass);
  for (size_t i = 0; i < runs.size(); ++i)
    outputs.pair(runs[i].rank, runs[i].queries_of(out),
                 whole[i].q.defined() ? attend(pass, whole[i], window) : Tensor());
  outputs.to_rows(false);
  return out;
}

void attend_over_ranks_backward(const Pass& pass, int64_t window, const Tensor& out_gradient,
                                const ops::Qkv& gradients) {
  const std::vector<HeadRun> runs = partition_heads(gradients, pass.batch.sequence.size());
  AllToAll outputs(pass);
  std::vector<Tensor> whole(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) whole[i] = outputs.pair(runs[i].rank, runs[i].queries_of(out_gradient));
  outputs.to_heads();

  AllToAll inputs(pass);
  for (size_t i = runs.size(); i-- > 0;) {
    const ops::Qkv whole_gradients = inputs.pair(runs[i], gradients);
    if (whole[i].defined()) attend_backward(pass, window, whole[i], whole_gradients);
  }
  // A KV head that several runs used gets the sum of their gradients.
  for (const Tensor& gradient : {gradients.q, gradients.k, gradients.v}) ops::clear(pass.context, gradient);
  inputs.to_rows(true);
}

}  // namespace braid::nn
