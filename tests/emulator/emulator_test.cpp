// Compiles the CUDA kernels' own source for the CPU, under ASan and UBSan, and runs the table's tests on it.

#include "tests/emulator/platform.h"
// The kernels need those names.
#include <ATen/ops/ones.h>

#include "backend/kernels/cuda/all_kernels.h"
#include "backend/ops/kernel_views.h"
#include "backend/ops/norm.h"
#include "backend/ops/self_check.h"
#include "base/log.h"
#include "tests/backend/ops/subjects.h"

// LibTorch leaks its statics on purpose, and a fiber's frames must stay on its own stack.
extern "C" const char* __asan_default_options() {  // NOLINT(bugprone-reserved-identifier)
  return "detect_leaks=0:detect_stack_use_after_return=0";
}

namespace braid::ops {
namespace {

// ATen cannot multiply fp8 on a CPU, so that kernel has a test of its own.
KernelSet emulated_kernels(DType /*precision*/) {
  KernelSet kernel_set{kernels::cuda::kAllKernels};
  kernel_set.encode_rows = nullptr;
  return kernel_set;
}

TEST(Emulator, CatchesAnOverrun) {
  const Tensor gate_up = at::ones({3, 32});
  const Tensor out = at::ones({2, 16});
  kernels::Rows one_row_too_many = rows(out);
  ++one_row_too_many.rows;
  EXPECT_DEATH(kernels::cuda::glu(Activation::silu, rows(gate_up), nullptr, one_row_too_many), "heap-buffer-overflow");
}

TEST(Emulator, CatchesAMisalignedLoad) {
  const Tensor gate_up = at::ones({1, 33});
  const Tensor out = at::ones({1, 16});
  EXPECT_DEATH(kernels::cuda::launch(kernels::cuda::glu_kernel<float, 8>, 1, 32, Activation::silu,
                                     rows(gate_up.slice(1, 1)), nullptr, rows(out)),
               "misaligned address");
}

// The first barrier of a sum over a block comes before its reads, and the second before the next sum's writes.
TEST(Emulator, CatchesEitherMissingBarrierAndTheKernelIsReplaced) {
  log::silence_this_thread();
  for (const int skipped : {-1, 0, 1}) {
    emulator::skipped_barrier = skipped;
    testing::internal::CaptureStderr();
    Context context(c10::kCPU, verified_kernels(emulated_kernels(DType::f32), c10::kCPU, DType::f32), DType::f32);
    const std::string warnings = testing::internal::GetCapturedStderr();
    EXPECT_EQ(warnings.empty(), skipped < 0) << warnings;
    EXPECT_EQ(warnings.find("THE FUSED rms_norm FAILED ITS CHECK") == std::string::npos, skipped < 0) << warnings;
    EXPECT_EQ(context.kernel_set().rms_norm_backward != nullptr, skipped < 0);
    EXPECT_NE(context.kernel_set().glu, nullptr);
    EXPECT_TRUE(rms_norm(context, at::ones({2, 640}) * 3, {at::ones({640})}).allclose(at::ones({2, 640})));
  }
  emulator::skipped_barrier = -1;
}

TEST(EncodeRows, ScalesEachRowToFp8sRange) {
  for (const int64_t columns : {5, 2112}) {
    const Tensor values = at::randn({3, columns});
    values[1].mul_(1e-9);
    values[2][4].fill_(INFINITY);
    const Tensor codes = values.to(at::kFloat8_e4m3fn);
    const Tensor scales = at::ones({3});
    kernels::cuda::encode_rows(rows(values), static_cast<uint8_t*>(codes.data_ptr()), floats(scales));
    for (int row = 0; row < 2; ++row) {
      EXPECT_EQ(upcast(codes[row]).abs().max().item<float>(), 448);
      EXPECT_TRUE((upcast(codes[row]) * scales[row]).allclose(values[row], 0.0626, scales[row].item<double>() / 512));
    }
    EXPECT_TRUE(scales[2].isnan().item<bool>());
  }
}

}  // namespace

std::vector<Subject> subjects() {
  std::vector<Subject> all;
  for (const Spacing spacing : kSpacings) {
    for (const bool reversed : {false, true}) {
      all.push_back({reversed ? "the emulator, backwards" : "the emulator", c10::kCPU, spacing, emulated_kernels,
                     [=] { emulator::reversed = reversed; }});
    }
  }
  return all;
}

}  // namespace braid::ops
