#pragma once

#include <functional>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "ops/context.h"

namespace braid::ops {

// Random values whose rows are not adjacent, as in a slice of a fused matrix.
inline Tensor strided(const Context& context, int64_t rows, int64_t columns) {
  return at::randn({rows, columns + 5}).to(scalar_type(context.precision())).narrow(1, 2, columns);
}

// Runs `compute` in its portable form, then fused for every SIMD target of this CPU and several thread counts, on the
// same random inputs, and compares what it returns. A dry run must allocate what the real one does.
using Computation = std::function<std::vector<Tensor>(Context&)>;
inline void expect_same_in(DType precision, const Computation& compute, double tolerance) {
  const auto run = [&](Context& context) {
    at::manual_seed(0);
    return compute(context);
  };
  Context portable(at::kCPU, Kernels::portable, precision);
  const std::vector<Tensor> expected = run(portable);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const int threads : {1, 3}) {
      at::set_num_threads(threads);
      Context fused(at::kCPU, Kernels::fastest, precision);
      const std::vector<Tensor> results = run(fused);
      for (size_t i = 0; i < results.size(); ++i) {
        ASSERT_EQ(results[i].sizes(), expected[i].sizes());
        const Tensor wanted = expected[i].to(at::kFloat);
        EXPECT_LE((results[i] - wanted).norm().item<double>(), tolerance * (1 + wanted.norm().item<double>()))
            << "result " << i << " in " << name_of(precision) << " on " << hwy::TargetName(target) << " with "
            << threads << " threads";
      }
      Context dry = fused.dry_twin();
      run(dry);
      EXPECT_EQ(dry.peak_bytes(), fused.peak_bytes());
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

// In 16 bits the two forms may round at different places, and so differ by a unit in the last.
inline void expect_same_in_both_forms(const Computation& compute, double tolerance = 2e-6) {
  expect_same_in(DType::f32, compute, tolerance);
  expect_same_in(DType::bf16, compute, 0x1p-7);
  expect_same_in(DType::f16, compute, 0x1p-10);
}

}  // namespace braid::ops
