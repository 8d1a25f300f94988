#include "backend/ops/grouped_matmul.h"

#include "backend/kernels/cpu/gemm.h"
#include "backend/ops/aten_private.h"
#include "backend/ops/matmul.h"
#include "backend/ops/rows.h"

namespace braid::ops {
namespace {

WeightMatrix matrix_of_group(const WeightMatrix& stacked, int64_t group, int64_t groups) {
  const int64_t height = stacked.stored.size(0) / groups;
  return {stacked.stored.narrow(0, group * height, height), stacked.quant_type, stacked.outputs / groups,
          stacked.inputs, stacked.roundings};
}

// Calls body(group, rows), where rows(x) is the group's slice of x. A dry run has no counts, so it gives all rows to
// one group, which takes the same FLOPs and the most workspace, and adds the other groups' memory traffic and launches.
void for_each_group(Context& context, const RowGroups& groups, int64_t all_rows, const Tensor& matrices,
                    const auto& body) {
  const std::vector<int64_t> ends = context.dry() ? std::vector{all_rows} : groups.on_host.values();
  for (int64_t group = 0; group < std::ssize(ends); ++group) {
    const int64_t begin = group == 0 ? 0 : ends[group - 1];
    body(group, [&](const Tensor& x) { return x.slice(0, begin, ends[group]); });
  }
  const int64_t count = groups.ends.size(0);
  const int64_t others = std::clamp<int64_t>(all_rows, 1, count) - 1;
  context.op_cost().traffic_bytes += static_cast<int64_t>(matrices.nbytes()) / count * others;
  context.op_cost().launches += others;
}

bool suits_one_launch(const Context& context, const Tensor& rows, int64_t groups, int64_t outputs, int64_t inputs) {
  constexpr int64_t kAligned = 8;
  constexpr int64_t kMaxGroups = 1023;
  return context.kernel_set().grouped_gemm && rows.numel() > 0 && rows.is_contiguous() && groups <= kMaxGroups &&
         outputs % kAligned == 0 && inputs % kAligned == 0;
}

bool suits_one_launch(const Context& context, const WeightMatrix& stacked, const Tensor& rows, int64_t groups,
                      Direction direction) {
  const int64_t outputs = stacked.outputs / groups;
  return suits_one_launch(context, rows, groups, outputs, stacked.inputs) &&
         stacked.stored.scalar_type() == at::kBFloat16 &&
         rounding_of(context, stacked.roundings, direction, {outputs, stacked.inputs}) == QuantType::none;
}

// If `b` holds a matrix for each group, the groups divide a's rows. Otherwise they divide the summed axis.
void in_one_launch(Context& context, const Tensor& a, const Tensor& b, const Tensor& ends, const Destination& out) {
  context.op_cost().flops += 2 * a.numel() * b.size(-1);
  context.op_cost().traffic_bytes += static_cast<int64_t>(b.nbytes());
  const Tensor product =
      context.dry() ? context.activations(out.tensor.sizes()) : context.adopt(multiply_grouped(a, b, ends));
  if (out.accumulate) {
    add(context, out.tensor, product);
  } else {
    copy(context, product, out.tensor);
  }
}

}  // namespace

HostCounts::HostCounts(const Context& context, const Tensor& counts) {
  if (context.dry()) return;
  download_ = context.start_download(counts.is_cpu() ? counts.clone() : counts);
  download_.source = Tensor();
}

std::vector<int64_t> HostCounts::values() const {
  download_.arrived.wait_on_host();
  const Tensor counts = download_.on_host.to(at::kLong).contiguous();
  return {counts.const_data_ptr<int64_t>(), counts.const_data_ptr<int64_t>() + counts.numel()};
}

int64_t group_alignment(const Context& context) {
  if constexpr (kernels::cpu::kHasOneDnn) {
    if (context.kernel_set().onednn_gemm &&
        kernels::cpu::fastest_gemm_route(context.precision(), context.precision()) ==
            kernels::cpu::GemmRoute::primitive)
      return 32;
  }
  return 1;
}

void grouped_forward(Context& context, const RowGroups& groups, const WeightMatrix& stacked, const Tensor& x,
                     const Destination& y) {
  const int64_t count = groups.ends.size(0);
  if (suits_one_launch(context, stacked, x, count, Direction::forward))
    return in_one_launch(context, x, stacked.stored.unflatten(0, {count, -1}).mT(), groups.ends, y);
  for_each_group(context, groups, x.size(0), stacked.stored, [&](int64_t group, const auto& rows) {
    if (const Tensor own = rows(x); own.size(0) > 0)
      matrix_of_group(stacked, group, count).forward(context, own, {rows(y.tensor), y.accumulate});
  });
}

void grouped_backward(Context& context, const RowGroups& groups, const WeightMatrix& stacked, const Tensor& y_gradient,
                      const Destination& x_gradient) {
  const int64_t count = groups.ends.size(0);
  if (suits_one_launch(context, stacked, y_gradient, count, Direction::backward))
    return in_one_launch(context, y_gradient, stacked.stored.unflatten(0, {count, -1}), groups.ends, x_gradient);
  for_each_group(context, groups, y_gradient.size(0), stacked.stored, [&](int64_t group, const auto& rows) {
    if (const Tensor own = rows(y_gradient); own.size(0) > 0) {
      matrix_of_group(stacked, group, count).backward(context, own, {rows(x_gradient.tensor), x_gradient.accumulate});
    }
  });
}

// The single launch rounds a micro-batch's gradient to bf16, as autocast does, before it is added to the step's sum.
// The loop does not stall, since backward runs long after the counts have reached the host.
void grouped_weight_gradient(Context& context, const RowGroups& groups, const Tensor& y_gradient, const Tensor& x,
                             const Destination& stacked) {
  const int64_t height = y_gradient.size(1);
  const int64_t count = groups.ends.size(0);
  if (y_gradient.is_contiguous() && suits_one_launch(context, x, count, height, x.size(1)))
    return in_one_launch(context, y_gradient.t(), x, groups.ends,
                         {stacked.tensor.unflatten(0, {count, height}), stacked.accumulate});
  for_each_group(context, groups, x.size(0), stacked.tensor, [&](int64_t group, const auto& rows) {
    const Tensor sums = stacked.tensor.narrow(0, group * height, height);
    if (const Tensor own = rows(x); own.size(0) > 0) {
      matmul(context, rows(y_gradient).t(), own, {sums, stacked.accumulate});
    } else if (!stacked.accumulate) {
      clear(context, sums);
    }
  });
}

}  // namespace braid::ops
