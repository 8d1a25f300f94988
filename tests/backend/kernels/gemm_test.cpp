#include "backend/kernels/cpu/gemm.h"

#include <array>
#include <cmath>
#include <vector>

#include <gtest/gtest.h>

#include "backend/kernels/cpu/element_type.h"
#include "base/random.h"

namespace braid::kernels::cpu {
namespace {

// Small whole numbers, which every type holds and fp32 sums exactly, with room between the stored rows.
struct Operand {
  Operand(int64_t rows, int64_t columns, bool transposed, DType dtype, uint64_t seed, int64_t gap = 3) {
    const int64_t stride = (transposed ? rows : columns) + gap;
    values.resize(stride * (transposed ? columns : rows));
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(RandomKey(seed).bits(i) % 7) - 3;
    factor = {nullptr, dtype, rows, columns, transposed ? 1 : stride, transposed ? stride : 1};
  }
  float& at(int64_t row, int64_t column) { return values[row * factor.row_stride + column * factor.column_stride]; }

  // The values in the operand's own type, which the factor then points to.
  std::vector<char>& store() {
    stored.resize(values.size() * size_of(factor.dtype));
    with_type(factor.dtype, [&]<typename T>(T) {
      for (size_t i = 0; i < values.size(); ++i)
        reinterpret_cast<T*>(stored.data())[i] = hwy::ConvertScalarTo<T>(values[i]);
    });
    factor.data = stored.data();
    return stored;
  }

  std::vector<float> values;
  std::vector<char> stored;
  GemmOperand factor;
};

using Sizes = std::array<int64_t, 3>;
using Types = std::array<DType, 3>;

void expect_exact(Sizes sizes, Types types, bool a_transposed, bool b_transposed, bool accumulate, int64_t a_gap = 3) {
  const auto [rows, columns, depth] = sizes;
  Operand a(rows, depth, a_transposed, types[0], 1, a_gap);
  Operand b(depth, columns, b_transposed, types[1], 2);
  Operand out(rows, columns, false, types[2], 3);
  Operand expected = out;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      float sum = accumulate ? out.at(row, column) : 0;
      for (int64_t i = 0; i < depth; ++i) sum += a.at(row, i) * b.at(i, column);
      expected.at(row, column) = sum;
      if (!accumulate) out.at(row, column) = NAN;
    }
  }
  a.store();
  b.store();
  // Every route on every CPU, though a CPU takes only one for each type.
  for (const GemmRoute route : {GemmRoute::primitive, GemmRoute::sgemm, GemmRoute::own_bf16}) {
    const Gemm gemm{
        a.factor, b.factor, {out.store().data(), types[2], rows, columns, out.factor.row_stride}, accumulate, route};
    std::vector<char> workspace(gemm.workspace_bytes());
    gemm.run(workspace.data());
    Operand got = out;
    with_type(types[2], [&]<typename T>(T) {
      // Adding 0 makes a negative zero positive.
      for (size_t i = 0; i < got.values.size(); ++i)
        got.values[i] = hwy::ConvertScalarTo<float>(reinterpret_cast<T*>(out.stored.data())[i]) + 0.F;
    });
    ASSERT_TRUE(got.store() == expected.store()) << rows << " x " << columns << " x " << depth << " in "
                                                 << name_of(types[0]) << name_of(types[1]) << name_of(types[2]);
  }
}

using enum DType;

TEST(Gemm, EachRouteLayoutAndTypeRoundsOnce) {
  for (const Sizes sizes : {Sizes{1, 1, 1}, Sizes{9, 1, 7}, Sizes{9, 7, 1}, Sizes{3, 70, 33}, Sizes{67, 35, 129}}) {
    for (const Types types :
         {Types{f32, f32, f32}, Types{f32, bf16, f32}, Types{f32, f32, bf16}, Types{bf16, bf16, f32},
          Types{bf16, bf16, bf16}, Types{f16, f16, f32}, Types{f16, f16, f16}}) {
      for (int choice = 0; choice < 8; ++choice)
        expect_exact(sizes, types, (choice & 1) != 0, (choice & 2) != 0, (choice & 4) != 0);
    }
  }
}

TEST(Gemm, WideAndUnevenProductsAreCutByColumnsAndRows) {
  for (const bool accumulate : {false, true})
    expect_exact({330, 1100, 130}, {f32, f32, f32}, false, accumulate, accumulate);
}

// An even stride lets the bf16 GEMM read a's rows where they are, and it needs several blocks for the taller shape.
TEST(Gemm, Bf16OperandsAreReadInPlaceOrPacked) {
  for (const Sizes sizes : {Sizes{101, 200, 34}, Sizes{1301, 81, 1000}}) {
    for (const int64_t gap : {2, 3}) {
      for (const bool transposed : {false, true})
        expect_exact(sizes, {bf16, bf16, f32}, transposed, !transposed, transposed, gap);
    }
  }
}

// The addends begin and end inside the panels of 64 columns, and leave some columns alone.
TEST(Gemm, AddendsJoinTheSumsOfTheirColumns) {
  constexpr int64_t kRows = 61;
  Operand a(kRows, 33, false, bf16, 1);
  Operand b(33, 200, true, bf16, 2);
  Operand low_rank(kRows, 40, false, bf16, 3, 2);
  std::array thin{Operand(6, 80, true, bf16, 4), Operand(34, 48, false, bf16, 5)};
  for (Operand* operand : {&a, &b, &low_rank, &thin[0], &thin[1]}) operand->store();
  std::array addends{GemmAddend{low_rank.factor.block(0, kRows, 0, 6), thin[0].factor, 16},
                     GemmAddend{low_rank.factor.block(0, kRows, 6, 34), thin[1].factor, 112}};
  std::vector<float> out(kRows * 200, NAN);
  const Gemm gemm{a.factor, b.factor, {out.data(), f32, kRows, 200, 200}, false, GemmRoute::own_bf16, addends};
  ASSERT_TRUE(gemm.supports_its_addends());
  std::vector<char> workspace(gemm.workspace_bytes());
  gemm.run(workspace.data());
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t column = 0; column < 200; ++column) {
      float sum = 0;
      for (int64_t i = 0; i < 33; ++i) sum += a.at(row, i) * b.at(i, column);
      for (int64_t i = 0; i < 6 && column >= 16 && column < 96; ++i)
        sum += low_rank.at(row, i) * thin[0].at(i, column - 16);
      for (int64_t i = 0; i < 34 && column >= 112 && column < 160; ++i)
        sum += low_rank.at(row, 6 + i) * thin[1].at(i, column - 112);
      ASSERT_EQ(out[row * 200 + column], sum) << row << ", " << column;
    }
  }
  addends[1].first_column = 113;
  EXPECT_FALSE(gemm.supports_its_addends());
}

TEST(Gemm, LargeMatricesAreCutIntoPanelsAndByDepth) {
  for (const Sizes sizes : {Sizes{5, 4300, 500}, Sizes{5, 500, 4300}, Sizes{500, 5, 4300}, Sizes{4300, 500, 5}}) {
    expect_exact(sizes, {f32, bf16, f32}, false, true, false);
    expect_exact(sizes, {bf16, bf16, bf16}, false, false, true);
    expect_exact(sizes, {bf16, bf16, f32}, true, false, true);
  }
}

}  // namespace
}  // namespace braid::kernels::cpu
