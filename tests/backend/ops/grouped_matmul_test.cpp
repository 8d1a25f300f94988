#include "backend/ops/grouped_matmul.h"

#include <ATen/ops/full.h>
#include <ATen/ops/randint.h>

#include "backend/ops/permute.h"
#include "tests/backend/ops/subjects.h"

namespace braid::ops {
namespace {

TEST(Permute, GroupsChoicesInTheOrderOfTheirTokensAndFillsTheGroupsUp) {
  Context context(at::kCPU, KernelChoice::portable);
  // Group 1 gets none, and 3 is no choice.
  const Tensor choices = context.upload(std::vector<int64_t>{2, 0, 3, 2, 2, 3}).view({3, 2});
  const Permutation order = permute(context, choices, 3, 4, 2);
  const auto listed = [](const Tensor& indices) {
    const Tensor dense = indices.to(at::kLong).contiguous();
    return std::vector(dense.const_data_ptr<int64_t>(), dense.const_data_ptr<int64_t>() + dense.numel());
  };
  EXPECT_EQ(listed(order.ends), (std::vector<int64_t>{2, 2, 6}));
  EXPECT_EQ(listed(order.token_of_row), (std::vector<int64_t>{0, -1, 0, 1, 2, -1, -1}));
  EXPECT_EQ(listed(order.row_of_choice), (std::vector<int64_t>{2, 0, -1, 3, 4, -1}));
}

// Every second expert is idle, and rows with no token follow the last.
void expect_a_product_for_each_token(Context& context, int64_t granule) {
  constexpr int64_t kExperts = 6;
  constexpr int64_t kTokens = 45;
  constexpr int64_t kOutputs = 24;
  const Tensor choices = on(context, at::randint(kExperts / 2, {kTokens, 1}, at::kLong) * 2);
  const Permutation order = permute(context, choices, kExperts, kTokens + 3, granule);
  const RowGroups groups{order.ends, {context, order.ends}};
  const Tensor x = strided(context, kTokens, 40);
  const Tensor gradient = strided(context, kTokens, kOutputs);
  const WeightMatrix stacked{strided(context, kExperts * kOutputs, 40), QuantType::none, kExperts * kOutputs, 40};
  const Tensor x_rows = sum_picked_rows(context, x, order.token_of_row);
  const Tensor gradient_rows = sum_picked_rows(context, gradient, order.token_of_row);

  const Tensor y = gradient_rows.new_full(gradient_rows.sizes(), NAN);
  const Tensor x_gradient = x_rows.clone();
  const Tensor weight_gradient = on(context, at::full(stacked.stored.sizes(), NAN));
  grouped_forward(context, groups, stacked, x_rows, {y});
  grouped_backward(context, groups, stacked, gradient_rows, {x_gradient, true});
  grouped_weight_gradient(context, groups, gradient_rows, x_rows, {weight_gradient});

  const Tensor own = stacked.stored.to(at::kFloat).view({kExperts, kOutputs, -1}).index_select(0, choices.flatten());
  const Tensor outer = gradient.to(at::kFloat).unsqueeze(2) * x.unsqueeze(1);
  const auto expect_close = [&](const Tensor& ours, const Tensor& expected) {
    EXPECT_LT(((ours - expected).norm() / expected.norm()).item<double>(),
              context.precision() == DType::f32 ? 1e-6 : 1e-2);
  };
  expect_close(sum_picked_rows(context, y, order.row_of_choice), (own * x.unsqueeze(1)).sum(2));
  expect_close(sum_picked_rows(context, x_gradient, order.row_of_choice), (own * gradient.unsqueeze(2)).sum(1) + x);
  expect_close(weight_gradient.view({kExperts, kOutputs, -1}),
               outer.new_zeros({kExperts, kOutputs, 40}).index_add_(0, choices.flatten(), outer));
}

TEST(GroupedMatmul, GivesEachTokenItsExpertsProduct) {
  current_spacing = Spacing::dense;
  for (const Subject& subject : subjects_and_portable()) {
    for (const DType precision : {DType::f32, DType::bf16}) {
      SCOPED_TRACE(subject.name + " in " + std::string(name_of(precision)));
      Context context = subject.context(precision);
      expect_a_product_for_each_token(context, 1);
      expect_a_product_for_each_token(context, 32);
    }
  }
}

// A GPU's form, through LibTorch's own stand-in for a CPU.
TEST(GroupedMatmul, InOneLaunch) {
  current_spacing = Spacing::dense;
  KernelSet kernel_set;
  kernel_set.grouped_gemm = true;
  Context context(at::kCPU, kernel_set, DType::bf16);
  expect_a_product_for_each_token(context, 1);
}

}  // namespace
}  // namespace braid::ops
