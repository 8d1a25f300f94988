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
  Operand(int64_t rows, int64_t columns, bool transposed, DType dtype, uint64_t seed) {
    const int64_t stride = (transposed ? rows : columns) + 3;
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

void expect_exact(Sizes sizes, Types types, bool a_transposed, bool b_transposed, bool accumulate) {
  const auto [rows, columns, depth] = sizes;
  Operand a(rows, depth, a_transposed, types[0], 1);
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
  // Both routes on every CPU, though each CPU takes only one.
  for (const GemmRoute route : {GemmRoute::primitive, GemmRoute::sgemm}) {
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

TEST(Gemm, LargeMatricesAreCutIntoPanelsAndByDepth) {
  for (const Sizes sizes : {Sizes{5, 4300, 500}, Sizes{5, 500, 4300}, Sizes{500, 5, 4300}, Sizes{4300, 500, 5}}) {
    expect_exact(sizes, {f32, bf16, f32}, false, true, false);
    expect_exact(sizes, {bf16, bf16, bf16}, false, false, true);
    expect_exact(sizes, {bf16, bf16, f32}, true, false, true);
  }
}

}  // namespace
}  // namespace braid::kernels::cpu
