#include "backend/ops/permute.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/stack.h>

#include "backend/ops/kernel_views.h"

namespace braid::ops {

Permutation permute(Context& context, const Tensor& choices, int64_t groups, int64_t most_choices, int64_t granule) {
  const int64_t rows = most_choices + std::min(groups, most_choices) * (granule - 1);
  // One extra row at the end absorbs the scatter's writes for "no choice".
  const Tensor choice_of_row = context.empty({rows + 1}, at::kLong);
  Permutation out{choice_of_row.narrow(0, 0, rows).unsqueeze(1), context.empty({rows, 1}, at::kLong),
                  context.empty(choices.sizes(), at::kLong), context.empty({groups}, at::kInt)};
  context.count_workspace(6 * static_cast<int64_t>(choices.nbytes()));
  if (context.dry()) return out;

  const auto [sorted, order] = choices.flatten().sort(true, 0, false);
  const Tensor firsts = at::searchsorted(sorted, at::arange(groups + 1, sorted.options()));
  const Tensor ends = (firsts.diff() + (granule - 1)).floor_divide_(granule).mul_(granule).cumsum_(0);
  const Tensor shifts = at::constant_pad_nd(ends, {1, 0}) - firsts;
  const Tensor is_none = sorted == groups;
  const Tensor sorted_rows = at::arange(sorted.numel(), sorted.options()) + shifts.take(sorted);
  out.row_of_choice.view(-1).scatter_(0, order, sorted_rows.masked_fill(is_none, -1));
  choice_of_row.fill_(-1).scatter_(0, sorted_rows.masked_fill(is_none, rows), order);
  out.token_of_row.copy_(out.choice_of_row).floor_divide_(choices.size(1));
  out.ends.copy_(ends);
  return out;
}

Tensor sum_picked_rows(Context& context, const Tensor& table, const Tensor& picks) {
  Tensor out = context.empty({picks.size(0), table.size(1)}, table.scalar_type());
  context.op_cost().traffic_bytes += static_cast<int64_t>(table.nbytes());
  if (context.dry() || out.numel() == 0) return out;
  if (auto* fused = context.kernel_set().sum_picked_rows) {
    expect(picks.is_contiguous(), "picks are dense");
    fused(rows(table), picks.const_data_ptr<int64_t>(), picks.size(1), rows(out));
    return out;
  }
  const Tensor sums = out.new_zeros(out.sizes(), at::kFloat);
  for (const Tensor& pick : picks.unbind(1)) {
    if (table.size(0) > 0) sums.add_(table.index_select(0, pick.clamp_min(0)).masked_fill_((pick < 0).unsqueeze(1), 0));
  }
  return out.copy_(sums);
}

RankChoices choose_ranks(Context& context, const Tensor& choices, ExpertPartition runs) {
  RankChoices out{context.empty({choices.size(0), runs.ranks}, at::kLong), context.empty({runs.ranks, 2}, at::kLong)};
  context.count_workspace(2 * static_cast<int64_t>(choices.nbytes() + out.ranks.nbytes()));
  if (context.dry()) return out;
  const Tensor hits =
      choices.new_zeros({choices.size(0), runs.ranks + 1})
          .scatter_add_(1, choices.floor_divide(runs.experts / runs.ranks), choices.new_ones(choices.sizes()))
          .narrow(1, 0, runs.ranks);
  out.ranks.copy_(at::arange(runs.ranks, choices.options())).masked_fill_(hits == 0, runs.ranks);
  out.counts.copy_(at::stack({(hits > 0).sum(0), hits.sum(0)}, 1));
  return out;
}

Tensor choices_within(Context& context, const Tensor& choices, ExpertPartition runs, int64_t rank) {
  Tensor own = context.empty(choices.sizes(), at::kLong);
  if (context.dry()) return own;
  const int64_t each = runs.experts / runs.ranks;
  own.copy_(choices).sub_(rank * each).clamp_max_(each);
  return own.masked_fill_(own < 0, each);
}

}  // namespace braid::ops
