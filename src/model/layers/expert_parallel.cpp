#include "model/layers/expert_parallel.h"

#include <cmath>
#include <numeric>

#include "backend/ops/rows.h"
#include "base/arithmetic.h"

namespace braid::nn {
namespace {

int64_t total_of(const std::vector<int64_t>& counts) {
  return std::accumulate(counts.begin(), counts.end(), int64_t{0});
}

// Runs one all-to-all over several tensors, each split along dimension 0 into a part for every rank.
std::vector<Tensor> all_to_all_rows(const Pass& pass, const std::vector<Tensor>& tensors,
                                    const std::vector<int64_t>& send_counts,
                                    const std::vector<int64_t>& receive_counts) {
  ops::Context& context = pass.context;
  std::vector<Tensor> incoming(tensors.size());
  comm::Comm::Transfers sends;
  comm::Comm::Transfers receives;
  for (size_t i = 0; i < tensors.size(); ++i) {
    incoming[i] = context.empty({total_of(receive_counts), tensors[i].size(1)}, tensors[i].scalar_type());
    context.op_cost().routed_bytes +=
        static_cast<int64_t>(tensors[i].nbytes() - tensors[i].nbytes() / send_counts.size());
    if (context.dry()) continue;
    const std::vector<Tensor> from = tensors[i].split_with_sizes(send_counts);
    const std::vector<Tensor> to = incoming[i].split_with_sizes(receive_counts);
    for (int peer = 0; peer < pass.experts.ranks->size(); ++peer) {
      if (peer == pass.experts.ranks->rank()) {
        ops::copy(context, from[peer], to[peer]);
      } else {
        sends.push_back({peer, from[peer]});
        receives.push_back({peer, to[peer]});
      }
    }
  }
  if (!context.dry()) pass.experts.ranks->exchange(std::move(sends), std::move(receives));
  return incoming;
}

// The split sizes that a dry run assumes. In the skewed (worst) case, every token of every rank chooses as many of this
// rank's experts as it can.
SplitSizes dry_run_splits(const Pass& pass, const Experts& own, int64_t ranks, int64_t chosen) {
  const int64_t tokens = pass.batch.rows;
  if (!pass.experts.skewed) {
    const double reached = std::min(1 - std::pow(1 - 1.0 / ranks, chosen), 1.0 * chosen / ranks);
    const std::vector each(ranks, static_cast<int64_t>(reached * tokens));
    return {.sent = each, .received = each, .received_choices = tokens * chosen};
  }
  const int64_t tokens_per_peer = ceil_div(pass.batch.all_rows, pass.batch.sequence.size());
  SplitSizes splits{.sent = std::vector<int64_t>(ranks),
                    .received = std::vector(ranks, tokens_per_peer),
                    .received_choices = ranks * tokens_per_peer * std::min(chosen, own.count)};
  std::fill_n(splits.sent.begin(), std::min(chosen, ranks), tokens);
  return splits;
}

// Exchanges the split sizes. This is the layer's only host-device synchronisation.
SplitSizes exchange_splits(const Pass& pass, const Tensor& counts) {
  const std::vector<int64_t> one_each(counts.size(0), 1);
  const ops::HostCounts sent(pass.context, counts);
  const std::vector<int64_t> theirs =
      ops::HostCounts(pass.context, all_to_all_rows(pass, {counts}, one_each, one_each)[0]).values();
  const std::vector<int64_t> own = sent.values();
  SplitSizes splits;
  for (size_t at = 0; at < own.size(); at += 2) {
    splits.sent.push_back(own[at]);
    splits.received.push_back(theirs[at]);
    splits.received_choices += theirs[at + 1];
  }
  return splits;
}

}  // namespace

Tensor experts_over_ranks(const Pass& pass, const Experts& own, int64_t ranks, const RoutedTokens& tokens) {
  ops::Context& context = pass.context;
  const ops::ExpertPartition runs{own.count * ranks, ranks};
  const int64_t chosen = tokens.choices.size(1);
  const ops::RankChoices wanted = ops::choose_ranks(context, tokens.choices, runs);
  const ops::Permutation order = ops::permute(context, wanted.ranks, ranks, tokens.x.size(0) * std::min(chosen, ranks));
  SplitSizes& splits = pass.batch.routed[&own].splits;
  if (!pass.recomputation.replays())
    splits = context.dry() ? dry_run_splits(pass, own, ranks, chosen) : exchange_splits(pass, wanted.counts);

  const Tensor token_of_row = order.token_of_row.narrow(0, 0, total_of(splits.sent));
  const auto dispatch = [&](const Tensor& per_token) { return ops::sum_picked_rows(context, per_token, token_of_row); };
  // The choices are converted to floats, since sum_picked_rows takes only those.
  const Tensor choices = context.empty(tokens.choices.sizes());
  ops::copy(context, tokens.choices, choices);
  const std::vector<Tensor> incoming = all_to_all_rows(
      pass, {dispatch(tokens.x), dispatch(choices), dispatch(tokens.routing_weights)}, splits.sent, splits.received);
  const Tensor own_choices =
      ops::choices_within(context, incoming[1], runs, context.dry() ? 0 : pass.experts.ranks->rank());
  const Tensor sums = own.forward(pass, {incoming[0], own_choices, incoming[2]}, splits.received_choices);
  pass.saved.push("row of choice", order.row_of_choice);
  pass.saved.push("token of row", token_of_row);
  if (pass.only_saves) return {};
  return ops::sum_picked_rows(context, all_to_all_rows(pass, {sums}, splits.received, splits.sent)[0],
                              order.row_of_choice);
}

RoutedGradients experts_over_ranks_backward(const Pass& pass, const Experts& own, const Tensor& gradient) {
  ops::Context& context = pass.context;
  const SplitSizes& splits = pass.batch.routed.at(&own).splits;
  const Tensor token_of_row = pass.saved.pop("token of row");
  const Tensor row_of_choice = pass.saved.pop("row of choice");
  const Tensor incoming =
      all_to_all_rows(pass, {ops::sum_picked_rows(context, gradient, token_of_row)}, splits.sent, splits.received)[0];
  const RoutedGradients local_gradients = own.backward(pass, incoming);
  const std::vector<Tensor> returned =
      all_to_all_rows(pass, {local_gradients.x, local_gradients.routing_weights}, splits.received, splits.sent);
  return {ops::sum_picked_rows(context, returned[0], row_of_choice),
          ops::sum_picked_rows(context, returned[1], row_of_choice)};
}

}  // namespace braid::nn
