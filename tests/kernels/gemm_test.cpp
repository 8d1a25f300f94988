#include "kernels/cpu/gemm.h"

#include <bit>
#include <cmath>
#include <vector>

#include <gtest/gtest.h>

#include "core/random.h"

namespace braid::kernels::cpu {
namespace {

// Small whole numbers, which every type holds and fp32 sums exactly, with room between the stored rows.
struct Operand {
  Operand(int64_t rows, int64_t columns, bool transposed, DType dtype, uint64_t seed) {
    const int64_t stride = (transposed ? rows : columns) + 3;
    values.resize(stride * (transposed ? columns : rows));
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>(RandomKey(seed).bits(i) % 7) - 3;
      halves.push_back(std::bit_cast<uint32_t>(values[i]) >> 16);
    }
    const void* data = dtype == DType::f32 ? static_cast<const void*>(values.data()) : halves.data();
    factor = {data, dtype, rows, columns, transposed ? 1 : stride, transposed ? stride : 1};
  }
  float& at(int64_t row, int64_t column) { return values[row * factor.row_stride + column * factor.column_stride]; }

  std::vector<float> values;
  std::vector<uint16_t> halves;
  Factor factor;
};

// Both routes on every CPU, though each CPU takes only one. The large shapes are cut into panels and by depth.
TEST(Gemm, EachRouteLayoutAndTypeIsExact) {
  using Sizes = std::array<int64_t, 3>;
  for (const auto& [rows, columns, depth] : {Sizes{1, 1, 1}, Sizes{9, 1, 7}, Sizes{9, 7, 1}, Sizes{3, 70, 33},
                                             Sizes{67, 35, 129}, Sizes{5, 4300, 500}, Sizes{5, 500, 4300}}) {
    for (int choice = 0; choice < 32; ++choice) {
      const auto chosen = [&](int bit) { return (choice >> bit & 1) != 0; };
      if (depth * columns > 100'000 && (chosen(0) || chosen(3))) continue;
      Operand a(rows, depth, chosen(0), DType::f32, 1);
      Operand b(depth, columns, chosen(1), chosen(2) ? DType::bf16 : DType::f32, 2);
      Operand out(rows, columns, false, DType::f32, 3);
      Operand expected = out;
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < columns; ++column) {
          float& sum = expected.at(row, column);
          if (!chosen(3)) out.at(row, column) = NAN;
          if (!chosen(3)) sum = 0;
          for (int64_t i = 0; i < depth; ++i) sum += a.at(row, i) * b.at(i, column);
        }
      }
      const Gemm gemm{a.factor,
                      b.factor,
                      {out.values.data(), rows, columns, out.factor.row_stride},
                      chosen(3),
                      chosen(4) ? GemmRoute::primitive : GemmRoute::sgemm};
      std::vector<char> workspace(gemm.workspace_bytes());
      gemm.run(workspace.data());
      ASSERT_EQ(out.values, expected.values) << rows << " x " << columns << " x " << depth << ", choice " << choice;
    }
  }
}

}  // namespace
}  // namespace braid::kernels::cpu
