#include "model/layers/head_exchange.h"

#include <deque>

#include "backend/ops/rows.h"
#include "base/arithmetic.h"

namespace braid::nn {

std::vector<HeadRun> partition_heads(int64_t heads, int64_t shared_heads, int ranks) {
  const int64_t group = heads / shared_heads;
  std::vector<HeadRun> runs;
  for (int rank = 0; rank < ranks; ++rank) {
    const int64_t end = heads * (rank + 1) / ranks;
    for (int64_t first = heads * rank / ranks; first < end; first += runs.back().heads) {
      const int64_t groups = first % group == 0 ? (end - first) / group : 0;
      runs.push_back({.rank = rank,
                      .first_head = first,
                      .heads = groups > 0 ? groups * group : std::min(end, round_up(first + 1, group)) - first,
                      .first_shared = first / group,
                      .shared = std::max<int64_t>(groups, 1)});
    }
  }
  return runs;
}

Tensor AllToAll::pair(int owner, const Tensor& own_tokens, Tensor whole) {
  by_tokens_.push_back({owner, own_tokens});
  if (owner != comm_.rank()) return {};
  if (!whole.defined()) {
    Shape shape = own_tokens.sizes().vec();
    shape[0] = total_tokens_;
    whole = context_.empty(shape, own_tokens.scalar_type());
  }
  for (int peer = 0; peer < comm_.size(); ++peer)
    by_heads_.push_back({peer, whole.slice(0, peer, total_tokens_, comm_.size())});
  return whole;
}

// The views are strided, so they are copied through contiguous buffers.
void AllToAll::move(const comm::Comm::Transfers& from, const comm::Comm::Transfers& to, bool accumulate) {
  std::deque<Tensor> local_views;
  comm::Comm::Transfers sends;
  for (const auto& [peer, view] : from) {
    if (peer == comm_.rank()) {
      local_views.push_back(view);
    } else {
      sends.push_back({peer, ops::cloned(context_, view)});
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
      arrivals.push_back(context_.empty(view.sizes(), view.scalar_type()));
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

}  // namespace braid::nn
