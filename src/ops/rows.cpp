#include "ops/rows.h"

#include <ATen/ops/index_select.h>
#include <ATen/ops/sum.h>

namespace braid::ops {

Tensor filled(Context& context, int64_t count, double value) {
  Tensor values = context.empty({count});
  return context.dry() ? values : values.fill_(value);
}

void copy(Context& context, const Tensor& from, const Tensor& to) {
  if (!context.dry()) to.copy_(from);
}

void add(Context& context, const Tensor& x, const Tensor& addend) {
  const Tensor widened = as_float(context, addend);
  if (!context.dry()) x.add_(widened);
}

void scale(Context& context, const Tensor& x, double factor) {
  if (!context.dry()) x.mul_(factor);
}

Tensor as_float(Context& context, const Tensor& stored) {
  if (!stored.defined() || stored.scalar_type() == at::kFloat) return stored;
  Tensor widened = context.empty(stored.sizes());
  copy(context, stored, widened);
  return widened;
}

void sum_rows(Context& context, const Tensor& x, const Destination& out) {
  Tensor sums = out.accumulate ? context.empty({x.size(1)}) : out.tensor;
  if (context.dry()) return;
  at::sum_out(sums, x, 0);
  if (out.accumulate) out.tensor.add_(sums);
}

Tensor gather_rows(Context& context, const Tensor& table, const Tensor& indices) {
  Tensor rows = context.empty({indices.size(0), table.size(1)}, table.scalar_type());
  if (!context.dry()) at::index_select_out(rows, table, 0, indices);
  return as_float(context, rows);
}

void scatter_rows(Context& context, const Tensor& rows, const Tensor& indices, const Destination& table,
                  int64_t skipped_index) {
  const Tensor kept = context.empty({skipped_index < 0 ? 0 : rows.size(1)});
  if (context.dry()) return;
  if (!table.accumulate) table.tensor.zero_();
  if (skipped_index >= 0) kept.copy_(table.tensor[skipped_index]);
  table.tensor.index_add_(0, indices, rows);
  if (skipped_index >= 0) table.tensor[skipped_index].copy_(kept);
}

}  // namespace braid::ops
