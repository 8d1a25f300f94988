#pragma once

#include <functional>

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include "backend/device/context.h"

namespace braid::ops {

// Of a matrix's rows: adjacent, apart as in a slice of a fused matrix, or apart at addresses that no vector likes.
enum class Spacing { dense, aligned, awkward };
constexpr std::array kSpacings{Spacing::dense, Spacing::aligned, Spacing::awkward};

// Fused kernels to be tested.
struct Subject {
  std::string name;
  c10::Device device;
  Spacing spacing;
  std::function<KernelSet(DType)> kernel_set;
  std::function<void()> select = [] {};

  Context context(DType precision = DType::f32) const {
    select();
    return {device, kernel_set(precision), precision};
  }
};

// Each test program has its own.
std::vector<Subject> subjects();

// The portable implementations too.
inline std::vector<Subject> subjects_and_portable() {
  std::vector<Subject> all = subjects();
  all.push_back({"portable", all.back().device, Spacing::dense, [](DType) { return KernelSet(); }});
  return all;
}

inline Spacing current_spacing = Spacing::dense;

inline Tensor on(const Context& context, const Tensor& values) {
  return values.to(context.device());
}

// Random, and the same on every device.
inline Tensor strided(const Context& context, int64_t rows, int64_t columns) {
  const Tensor values = at::randn({rows, columns}).to(scalar_type(context.precision()));
  if (current_spacing == Spacing::dense) return on(context, values);
  const int64_t margin = current_spacing == Spacing::aligned ? 8 : 3;
  return on(context, values.new_full({rows, columns + 2 * margin}, NAN)).narrow(1, margin, columns).copy_(values);
}

// Runs `compute` in its portable implementation on the CPU, and then on each subject, with the same random inputs, and
// compares what it returns. A dry run must allocate what the real one does.
using Computation = std::function<std::vector<Tensor>(Context&)>;
inline void expect_same_in(DType precision, const Computation& compute, double tolerance,
                           const std::vector<Subject>& tested = subjects()) {
  const auto run = [&](Context& context) {
    at::manual_seed(0);
    return compute(context);
  };
  current_spacing = Spacing::dense;
  Context portable(at::kCPU, KernelChoice::portable, precision);
  const std::vector<Tensor> expected = run(portable);
  for (const Subject& subject : tested) {
    current_spacing = subject.spacing;
    SCOPED_TRACE(std::string(name_of(precision)) + " on " + subject.name + ", spacing " +
                 std::to_string(static_cast<int>(subject.spacing)));
    Context fused = subject.context(precision);
    const std::vector<Tensor> results = run(fused);
    for (size_t i = 0; i < results.size(); ++i) {
      ASSERT_EQ(results[i].sizes(), expected[i].sizes());
      const Tensor wanted = expected[i].to(at::kFloat);
      EXPECT_LE((results[i].cpu() - wanted).norm().item<double>(), tolerance * (1 + wanted.norm().item<double>()))
          << "result " << i;
    }
    Context dry = fused.fork_dry();
    run(dry);
    EXPECT_EQ(dry.peak_bytes(), fused.peak_bytes());
  }
}

// In 16 bits the two implementations may round at different places, and so differ by a unit in the last.
inline void expect_matches_portable(const Computation& compute, double tolerance = 2e-6,
                                    const std::vector<Subject>& tested = subjects()) {
  expect_same_in(DType::f32, compute, tolerance, tested);
  expect_same_in(DType::bf16, compute, std::max(tolerance, 0x1p-7), tested);
  expect_same_in(DType::f16, compute, std::max(tolerance, 0x1p-10), tested);
}

using Results = std::vector<Tensor>;

// Rows and columns: none, less than a vector, whole vectors, a ragged tail, and more than a GPU's block takes at once.
struct WithShapes : testing::TestWithParam<std::pair<int64_t, int64_t>> {
  static auto all() {
    return testing::Values(std::pair{0, 8}, std::pair{1, 2}, std::pair{3, 64}, std::pair{37, 150}, std::pair{11, 96},
                           std::pair{2, 2112});
  }

  const int64_t rows = GetParam().first;
  const int64_t columns = GetParam().second;
};

}  // namespace braid::ops
