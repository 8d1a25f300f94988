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
inline Tensor strided(int64_t rows, int64_t columns) {
  return at::randn({rows, columns + 5}).narrow(1, 2, columns);
}

// Runs `compute` in its portable form, then fused for every SIMD target of this CPU and several thread counts, on the
// same random inputs, and compares what it returns. A dry run must allocate what the real one does.
inline void expect_same_in_both_forms(const std::function<std::vector<Tensor>(Context&)>& compute,
                                      double tolerance = 2e-6) {
  const auto run = [&](Context& context) {
    at::manual_seed(0);
    return compute(context);
  };
  Context portable(at::kCPU, Kernels::portable);
  const std::vector<Tensor> expected = run(portable);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const int threads : {1, 3}) {
      at::set_num_threads(threads);
      Context fused(at::kCPU, Kernels::fastest);
      const std::vector<Tensor> results = run(fused);
      for (size_t i = 0; i < results.size(); ++i) {
        ASSERT_EQ(results[i].sizes(), expected[i].sizes());
        EXPECT_LE((results[i] - expected[i]).norm().item<double>(), tolerance * (1 + expected[i].norm().item<double>()))
            << "result " << i << " on " << hwy::TargetName(target) << " with " << threads << " threads";
      }
      Context dry = fused.dry_twin();
      run(dry);
      EXPECT_EQ(dry.peak_bytes(), fused.peak_bytes());
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace braid::ops
