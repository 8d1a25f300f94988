#include "model/layers/sequence_loads.h"

#include <cmath>

#include "backend/ops/permute.h"
#include "backend/ops/rows.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace braid::nn {
namespace {

constexpr int64_t kMinCapacity = 4;

template <typename T>
Tensor upload_column(const Pass& pass, const std::vector<T>& values) {
  return pass.context.upload(values).unsqueeze(1);
}

Tensor segment_of_each_row(const Pass& pass, TokenShard share) {
  std::vector<int64_t> segments;
  for (int64_t segment = 0; const ops::AttentionSpan& span : pass.batch.spans) {
    segments.resize(share.count_of(span.query_begin + span.queries), segment);
    ++segment;
  }
  return upload_column(pass, segments);
}

void sum_over_sequence_ranks(const Pass& pass, const Tensor& values) {
  if (!pass.batch.is_divided() || values.numel() == 0) return;
  const Tensor staging = pass.context.empty({values.numel()});
  if (!pass.context.dry()) pass.batch.sequence.all_reduce(values.view(-1), staging);
}

Tensor own_rows_in(const Pass& pass, const Tensor& all) {
  return all.slice(0, pass.batch.sequence.rank(), all.size(0), pass.batch.sequence.size());
}

// Gathers the tokens of all sequence-parallel ranks with an all-reduce. It is exact, since the other ranks add zeros.
Tensor all_gather_tokens(const Pass& pass, const Tensor& own) {
  if (!pass.batch.is_divided() || !own.defined()) return own;
  const Tensor sums = pass.context.zeros({pass.batch.all_rows, own.size(1)});
  ops::copy(pass.context, own, own_rows_in(pass, sums));
  sum_over_sequence_ranks(pass, sums);
  Tensor all = pass.context.empty(sums.sizes(), own.scalar_type());
  ops::copy(pass.context, sums, all);
  return all;
}

}  // namespace

SequenceLoads::SequenceLoads(const Pass& pass, const RoutingRule& rule, const Tensor& chosen)
    : pass_(pass), rule_(rule), segment_of_token_(segment_of_each_row(pass, pass.batch.sequence.token_shard())) {
  const std::vector<std::vector<int64_t>>& paths = pass.batch.paths;
  std::set<int64_t> continued;
  for (const std::vector<int64_t>& path : paths) {
    continued.insert(path.begin(), path.end() - 1);
    depth_ = std::max(depth_, std::ssize(path));
  }
  for (const std::vector<int64_t>& path : paths) {
    if (continued.contains(path.back())) continue;
    segments_.insert(segments_.end(), path.rbegin(), path.rend());
    segments_.resize(round_up(std::ssize(segments_), depth_), -1);
  }
  ops::Context& context = pass.context;
  counts_ =
      ops::sum_picked_rows(context, ops::count_choices(context, rule, chosen, segment_of_token_, std::ssize(paths)),
                           context.upload(segments_).view({std::ssize(segments_) / depth_, depth_}));
}

Tensor SequenceLoads::load_factors() const {
  ops::Context& context = pass_.context;
  std::vector<float> factors;
  std::vector<int64_t> sequences;
  std::vector<int64_t> their_segments;
  for (int64_t at = 0; at < std::ssize(segments_); ++at) {
    if (segments_[at] < 0) continue;
    if (at % depth_ == 0)
      factors.push_back(1.F * rule_.experts / (rule_.chosen * pass_.batch.spans[segments_[at]].keys));
    sequences.push_back(at / depth_);
    their_segments.push_back(segments_[at]);
  }
  const Tensor counts = context.empty(counts_.sizes());
  ops::copy(context, counts_, counts);
  sum_over_sequence_ranks(pass_, counts);
  const Tensor per_sequence = ops::multiplied(context, counts, upload_column(pass_, factors));
  const Tensor per_segment = context.empty({std::ssize(pass_.batch.spans), counts.size(1)});
  ops::scatter_rows(context, ops::sum_picked_rows(context, per_sequence, upload_column(pass_, sequences)),
                    context.upload(their_segments), {per_segment});
  return ops::sum_picked_rows(context, per_segment.narrow(1, 0, rule_.experts), segment_of_token_);
}

Tensor SequenceLoads::repeats() const {
  std::vector<float> per_segment(pass_.batch.spans.size());
  for (const int64_t segment : segments_) {
    if (segment >= 0) ++per_segment[segment];
  }
  return ops::sum_picked_rows(pass_.context, upload_column(pass_, per_segment), segment_of_token_);
}

void SequenceLoads::add_to(const Tensor& loads, const Tensor& kept) const {
  ops::Context& context = pass_.context;
  ops::sum_rows(context, counts_, {loads, true});
  const Tensor kept_counts = ops::count_choices(context, rule_, kept, segment_of_token_, std::ssize(pass_.batch.spans));
  ops::sum_rows(context, kept_counts.slice(1, rule_.experts), {loads.slice(0, rule_.experts), true});
}

Tensor within_capacities(const Pass& pass, const RoutingRule& rule, double factor, const Tensor& chosen,
                         const Tensor& probabilities) {
  expect(!kernels::has_earlier_keys(pass.batch.spans), "sequences that drop tokens share none");
  std::vector<int64_t> capacities(pass.batch.spans.size());
  std::ranges::transform(pass.batch.spans, capacities.begin(), [&](const ops::AttentionSpan& span) {
    // Computed in fp32, to round as DeepSpeed does.
    const float share = static_cast<float>(1.0 * span.keys / rule.experts) * static_cast<float>(factor * rule.chosen);
    return std::max(kMinCapacity, static_cast<int64_t>(std::ceil(std::min<double>(share, span.keys))));
  });
  const Tensor all_chosen = all_gather_tokens(pass, chosen);
  const Tensor all_kept = ops::within_capacity(pass.context, rule, all_chosen, all_gather_tokens(pass, probabilities),
                                               segment_of_each_row(pass, {}), pass.context.upload(capacities));
  Tensor kept = pass.context.empty(chosen.sizes(), chosen.scalar_type());
  ops::copy(pass.context, own_rows_in(pass, all_kept), kept);
  return kept;
}

}  // namespace braid::nn
