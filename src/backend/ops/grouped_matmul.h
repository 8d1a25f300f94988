#pragma once

#include "backend/ops/weight_matrix.h"

// Products of groups of rows, each with a matrix of its own. `stacked` has the matrices one below the other. Rows past
// the last group are neither read nor written.
namespace braid::ops {

// A copy of small counts that is on its way to the host. It is no part of an arena, and in a dry run it is empty.
class HostCounts {
 public:
  HostCounts() = default;
  HostCounts(const Context& context, const Tensor& counts);

  // Waits for them.
  std::vector<int64_t> values() const;

 private:
  Download download_;
};

struct RowGroups {
  Tensor ends;         // as a Permutation has them
  HostCounts on_host;  // the same, for the forms that launch a product for each group
};

// What groups should be filled up to, so that few shapes are met where each costs its own code.
int64_t group_granule(const Context& context);

// As WeightMatrix::forward and backward.
void grouped_forward(Context& context, const RowGroups& groups, const WeightMatrix& stacked, const Tensor& x,
                     const Destination& y, bool may_round = false);
void grouped_backward(Context& context, const RowGroups& groups, const WeightMatrix& stacked, const Tensor& y_gradient,
                      const Destination& x_gradient, bool may_round = false);
// That of a group with no rows is zero.
void grouped_weight_gradient(Context& context, const RowGroups& groups, const Tensor& y_gradient, const Tensor& x,
                             const Destination& stacked);

}  // namespace braid::ops
