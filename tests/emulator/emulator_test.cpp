// Compiles the CUDA kernels' own source for the CPU, under ASan and UBSan, and runs the table's tests on it.

#include "tests/emulator/platform.h"
// The kernels need those names.
#include <ATen/ops/ones.h>

#include "backend/kernels/cuda/all_kernels.h"
#include "backend/ops/glu.h"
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

// ATen cannot multiply fp8 on a CPU, so those kernels have tests of their own.
KernelSet emulated_kernels(DType /*precision*/) {
  KernelSet kernel_set{kernels::cuda::kAllKernels};
  kernel_set.drop_fp8_gemm();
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
                                     rows(gate_up.slice(1, 1)), nullptr, rows(out), kernels::Fp8Rows{}),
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
    kernels::cuda::encode_fp8_rows(rows(values), static_cast<uint8_t*>(codes.data_ptr()), floats(scales));
    for (int row = 0; row < 2; ++row) {
      EXPECT_EQ(upcast(codes[row]).abs().max().item<float>(), 448);
      EXPECT_TRUE((upcast(codes[row]) * scales[row]).allclose(values[row], 0.0626, scales[row].item<double>() / 512));
    }
    EXPECT_TRUE(scales[2].isnan().item<bool>());
  }
}

TEST(EncodeRows, InsideTheNormAndTheGluGivesTheSameCodes) {
  for (const int64_t columns : {10, 4224}) {
    Context context(c10::kCPU, KernelSet{kernels::cuda::kAllKernels}, DType::bf16);
    const Tensor gate_up = at::randn({3, columns}).to(at::kBFloat16);
    std::array<Fp8Copy, 3> copies;
    const Results written{rms_norm(context, gate_up, {gate_up[0], 1e-5}, {}, copies.data()),
                          glu(context, Activation::silu, gate_up, {}, &copies[1]), gate_up};
    glu_backward(context, Activation::silu, written[1], gate_up, {}, &copies[2]);
    for (size_t i = 0; i < copies.size(); ++i) {
      Fp8Copy apart;
      const auto [codes, scales] = apart.start(context, written[i]);
      kernels::cuda::encode_fp8_rows(rows(written[i]), codes, scales);
      EXPECT_TRUE(copies[i].rows.codes.view(at::kByte).equal(apart.rows.codes.view(at::kByte)));
      EXPECT_TRUE(copies[i].rows.scales.equal(apart.rows.scales));
      EXPECT_TRUE(copies[i].is_of(written[i].narrow(0, 0, 3)));
      EXPECT_FALSE(copies[i].is_of(written[i].narrow(0, 1, 2)) || copies[i].is_of(written[i].clone()));
    }
  }
}

TEST(EncodeColumns, TransposesAndRoundsAsATenDoesUnderPowerOfTwoScales) {
  for (const auto& [height, width] : {std::array<int64_t, 2>{1, 5}, {41, 48}, {300, 136}}) {
    const Tensor values = at::randn({height, width + 8}).to(at::kBFloat16).narrow(1, 0, width);
    values.select(1, 1).mul_(1e-9);
    values[0][2].fill_(NAN);
    values[height - 1][3].fill_(-INFINITY);
    const Tensor codes = at::ones({width, round_up(height, 16)}).to(at::kFloat8_e4m3fn);
    const Tensor scales = at::ones({width});
    const Tensor largest = scales * 0;
    kernels::cuda::encode_fp8_columns(rows(values), static_cast<uint8_t*>(codes.data_ptr()), floats(scales),
                                      static_cast<uint32_t*>(largest.data_ptr()));
    for (int64_t column = 0; column < width; ++column) {
      const Tensor own = upcast(values.select(1, column));
      if (!own.isfinite().all().item<bool>()) {
        EXPECT_TRUE(scales[column].isnan().item<bool>());
        continue;
      }
      const double scale = std::exp2(std::ceil(std::log2(own.abs().max().item<double>() / 448)));
      EXPECT_EQ(scales[column].item<double>(), scale);
      EXPECT_TRUE(upcast(codes[column]).slice(0, 0, height).equal(upcast((own / scale).to(at::kFloat8_e4m3fn))));
      EXPECT_FALSE(upcast(codes[column]).slice(0, height).any().item<bool>());
    }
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
