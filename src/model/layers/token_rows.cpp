#include "model/layers/token_rows.h"

#include "backend/ops/matmul.h"
#include "backend/ops/rows.h"

namespace braid::nn {

TokenRows::TokenRows(Param param, std::span<const int64_t> ids) : rows(std::move(param)) {
  for (int64_t row = 0; row < std::ssize(ids); ++row) {
    if (row == 0 || ids[row] != ids[row - 1] + 1) runs.push_back({.first_id = ids[row], .first_row = row, .count = 0});
    ++runs.back().count;
  }
}

std::vector<ops::TokenRun> TokenRows::runs_within(int64_t first_id, int64_t count) const {
  std::vector<ops::TokenRun> within;
  for (const ops::TokenRun& run : runs) {
    const int64_t begin = std::max(run.first_id, first_id);
    const int64_t end = std::min(run.first_id + run.count, first_id + count);
    if (begin >= end) continue;
    within.push_back(
        {.first_id = begin - first_id, .first_row = run.first_row + begin - run.first_id, .count = end - begin});
  }
  return within;
}

void TokenRows::replace_embeddings(const Pass& pass, const Tensor& tokens, const Tensor& embeddings) const {
  const Tensor matches = ops::match_tokens(pass.context, tokens, runs);
  ops::clear_matched(pass.context, embeddings, matches);
  ops::matmul(pass.context, matches.t(), pass.params.weight(rows), {embeddings, true});
}

void TokenRows::embeddings_backward(const Pass& pass, const Tensor& tokens, const Tensor& gradient,
                                    int64_t padding_id) const {
  const ops::Destination rows_gradient = pass.params.gradient(rows);
  if (!rows_gradient) return;
  const Tensor matches = ops::match_tokens(pass.context, tokens, runs);
  for (const ops::TokenRun& run : runs_within(padding_id, 1))
    ops::clear(pass.context, matches.narrow(0, run.first_row, 1));
  ops::matmul(pass.context, matches, gradient, rows_gradient);
}

void TokenRows::replace_logits(const Pass& pass, const Tensor& hidden, const Tensor& logits, int64_t first_id) const {
  for (const ops::TokenRun& run : runs_within(first_id, logits.size(1))) {
    const Tensor weights = pass.params.weight(rows).narrow(0, run.first_row, run.count);
    ops::copy(pass.context, ops::matmul(pass.context, hidden, weights.t()), logits.narrow(1, run.first_id, run.count));
  }
}

Tensor TokenRows::logits_backward(const Pass& pass, const Tensor& hidden, const Tensor& gradient,
                                  int64_t first_id) const {
  const Tensor taken = pass.context.zeros({gradient.size(0), rows.shape[0]}, gradient.scalar_type());
  for (const ops::TokenRun& run : runs_within(first_id, gradient.size(1))) {
    const Tensor columns = gradient.narrow(1, run.first_id, run.count);
    ops::copy(pass.context, columns, taken.narrow(1, run.first_row, run.count));
    ops::clear(pass.context, columns);
  }
  if (const auto rows_gradient = pass.params.gradient(rows))
    ops::matmul(pass.context, taken.t(), hidden, rows_gradient);
  return ops::matmul(pass.context, taken, pass.params.weight(rows));
}

}  // namespace braid::nn
