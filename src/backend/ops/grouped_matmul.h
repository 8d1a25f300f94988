#pragma once

#include "backend/ops/weight_matrix.h"

// Grouped GEMMs, as for MoE experts: each group of rows is multiplied by its own matrix. `stacked` holds the matrices
// concatenated along dimension 0. Rows past the last group are neither read nor written.
namespace braid::ops {

// An asynchronous copy of a few counts to the host. It does not count toward the context's memory, and is empty in a
// dry run.
class HostCounts {
 public:
  HostCounts() = default;
  HostCounts(const Context& context, const Tensor& counts);

  // Waits for the copy.
  std::vector<int64_t> values() const;

 private:
  Download download_;
};

struct RowGroups {
  Tensor ends;         // the end of each group's rows, as in Permutation
  HostCounts on_host;  // a copy of `ends`, for implementations that launch one GEMM per group
};

// Returns the multiple to pad groups to, which limits the number of shapes where oneDNN generates code for each.
int64_t group_alignment(const Context& context);

// The grouped versions of WeightMatrix::forward and backward.
void grouped_forward(Context& context, const RowGroups& groups, const WeightMatrix& stacked, const Tensor& x,
                     const Destination& y);
void grouped_backward(Context& context, const RowGroups& groups, const WeightMatrix& stacked, const Tensor& y_gradient,
                      const Destination& x_gradient);
// The gradient of a group with no rows is zero.
void grouped_weight_gradient(Context& context, const RowGroups& groups, const Tensor& y_gradient, const Tensor& x,
                             const Destination& stacked);

}  // namespace braid::ops
