#include <algorithm>

#include "backend/kernels/cpu/block_product.h"
#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"
#include "base/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/int8_matmul.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/small_gemm-inl.h"

// Both operands are quantised straight into the layout that the dot-product instruction reads: strips of one vector's
// width, with a lane for each row of x or output of the weights, and four values of the summed axis in each lane.
HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

using Ints = hn::Vec<decltype(kInts)>;

// Without VNNI, x86 adds pairs of products in 16 bits, where they fit only if the weights have 7.
constexpr bool kSumsPairsIn16Bits = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL;
// The instruction takes one operand unsigned, so this is added to the weights' codes, and its effect is subtracted.
constexpr int kWeightOffset = kSumsPairsIn16Bits ? 64 : 128;

constexpr int kInt8TileRows = kLanes == 16 ? 8 : 4;
constexpr int kInt8TileStrips = kLanes == 16 ? 3 : 2;
// This many rows of x stay in L2 while the weights pass over them.
constexpr int64_t kBlockRows = 192;

// oneDNN gets square blocks of the result with this side. Those at the edges are a multiple of the step.
constexpr int64_t kInt8Block = 256;
constexpr int64_t kInt8BlockStep = 64;

// A thread holds a rotated strip and its codes, and later a block's sums.
inline int64_t int8_scratch_floats(int64_t depth) {
  return std::max((depth + depth / 4 + 2) * 16, kInt8Block * kInt8Block);
}

HWY_INLINE Ints add_products(Ints weights, Ints x, Ints sums) {
  const auto unsigned_codes = hn::BitCast(hn::Repartition<uint8_t, Floats>(), weights);
  const auto signed_codes = hn::BitCast(hn::Repartition<int8_t, Floats>(), x);
  if constexpr (kSumsPairsIn16Bits) {
    constexpr hn::Repartition<int16_t, Floats> kPairs;
    const auto pairs = hn::SatWidenMulPairwiseAdd(kPairs, unsigned_codes, signed_codes);
    return sums + hn::WidenMulPairwiseAdd(kInts, pairs, hn::Set(kPairs, 1));
  } else {
    return hn::SumOfMulQuadAccumulate(kInts, unsigned_codes, signed_codes, sums);
  }
}

// A quantised operand. Each strip has `words` vectors of codes, then one of scales, and one with the sums of the codes.
struct Strips {
  int32_t* data;
  int64_t words;

  int64_t stride() const { return (words + 2) * kLanes; }
  int32_t* codes(int64_t row) const { return data + row / kLanes * stride() + row % kLanes; }
  float* scales(int64_t row) const { return reinterpret_cast<float*>(codes(row) + words * kLanes); }
  int32_t* sums(int64_t row) const { return codes(row) + (words + 1) * kLanes; }
};

// Loads up to kLanes rows of kHadamardSize columns as a vector for each column, padded with zeros.
template <typename T>
HWY_INLINE void load_block(const GemmOperand& block, float* to) {
  const T* data = static_cast<const T*>(block.data);
  const bool is_whole = block.rows == kLanes && block.columns == kHadamardSize;
  if (block.transposed()) {
    if (!is_whole) std::fill_n(to, kHadamardSize * kLanes, 0.F);
    for (int64_t column = 0; column < block.columns; ++column) {
      __builtin_prefetch(data + (column + kHadamardSize) * block.column_stride, 0, 2);
      convert(data + column * block.column_stride, block.rows, to + column * kLanes);
    }
    return;
  }
  HWY_ALIGN float rows[kLanes * kHadamardSize];
  if (!is_whole) std::ranges::fill(rows, 0.F);
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t at = 0; at < kHadamardSize; at += 64 / sizeof(T))
      __builtin_prefetch(data + (row + kLanes) * block.row_stride + at, 0, 2);
    convert(data + row * block.row_stride, block.columns, rows + row * kHadamardSize);
  }
  transpose({rows, kLanes, kHadamardSize, kHadamardSize}, to, kLanes);
}

// Multiplies eight vectors, which lie `stride` apart, by a Hadamard matrix, and calls seen() with each result.
template <typename Seen>
HWY_INLINE void rotate_eight(float* first, int64_t stride, const Seen& seen) {
  Vec values[8];
  for (int i = 0; i < 8; ++i) values[i] = FullVector{}.load(first + i * stride);
  HWY_UNROLL(3)
  for (int distance = 1; distance < 8; distance *= 2) {
    HWY_UNROLL(8)
    for (int i = 0; i < 8; ++i) {
      if ((i & distance) != 0) continue;
      const Vec difference = values[i] - values[i + distance];
      values[i] = values[i] + values[i + distance];
      values[i + distance] = difference;
    }
  }
  for (int i = 0; i < 8; ++i) {
    FullVector{}.store(values[i], first + i * stride);
    seen(values[i]);
  }
}

// Rotates and quantises the strip that starts at row `first`. `offset` is 0 for signed codes.
void encode_strip(const GemmOperand& matrix, int64_t first, int offset, float* rotated, const Strips& to) {
  const int64_t rows = std::clamp<int64_t>(matrix.rows - first, 0, kLanes);
  // Magnitudes are compared as integers, among which NaN is the largest.
  Words largest = splat_word(0);
  for (int64_t column = 0; column < matrix.columns; column += kHadamardSize) {
    float* block = rotated + column * kLanes;
    const GemmOperand part = matrix.block(first, rows, column, std::min(kHadamardSize, matrix.columns - column));
    with_type(matrix.dtype, [&]<typename T>(T) HWY_ATTR { load_block<T>(part, block); });
    for (int64_t i = 0; i < 8; ++i) rotate_eight(block + 8 * i * kLanes, kLanes, [](Vec) HWY_ATTR {});
    for (int64_t i = 0; i < 8; ++i)
      rotate_eight(block + i * kLanes, 8 * kLanes,
                   [&](Vec value) HWY_ATTR { largest = hn::Max(largest, bits_of(hn::Abs(value))); });
  }
  const Vec absmax = from_bits(largest);
  const Vec step =
      hn::Max(absmax / splat(offset > 0 ? static_cast<float>(offset - 1) : largest_code(8)), splat(kMinScale));
  const Vec inverse = splat(1) / step;
  Ints sums = hn::Zero(kInts);
  for (int64_t word = 0; word < to.words; ++word) {
    Ints packed = hn::Zero(kInts);
    for (int byte = 0; byte < 4; ++byte) {
      // Adding this leaves the rounded value, plus the offset, in the low bits.
      const Vec rounder = splat(0x1.8p23F + static_cast<float>(offset));
      const Ints code =
          hn::BitCast(kInts, hn::MulAdd(FullVector{}.load(rotated + (4 * word + byte) * kLanes), inverse, rounder));
      packed = hn::Or(packed, hn::ShiftLeftSame(hn::And(code, hn::Set(kInts, 0xFF)), 8 * byte));
    }
    hn::StoreU(packed, kInts, to.codes(first) + word * kLanes);
    sums = add_products(hn::Set(kInts, 0x01010101), packed, sums);
  }
  hn::StoreU(sums, kInts, to.sums(first));
  // A row that is not finite gets the scale NaN.
  FullVector{}.store(hn::MulAdd(absmax, splat(0), step * splat(kHadamardNorm)), to.scales(first));
}

template <typename T>
HWY_NOINLINE void multiply_int8_tile(const Strips& x, const Strips& weights, int64_t row, int64_t column,
                                     const Rows& out, bool accumulate) {
  Ints sums[kInt8TileRows][kInt8TileStrips];
  for (int i = 0; i < kInt8TileRows; ++i) {
    for (Ints& sum : sums[i]) sum = hn::Set(kInts, -kWeightOffset * x.sums(row)[i]);
  }
  const int32_t* left = x.codes(row);
  const int32_t* right = weights.codes(column);
  const int64_t stride = weights.stride();
  for (const int32_t* end = left + x.words * kLanes; left < end; left += kLanes, right += kLanes) {
    __builtin_prefetch(left + 16 * kLanes);
    Ints codes[kInt8TileStrips];
    for (int j = 0; j < kInt8TileStrips; ++j) codes[j] = hn::LoadU(kInts, right + j * stride);
    HWY_UNROLL(8)
    for (int i = 0; i < kInt8TileRows; ++i) {
      const Ints own = hn::Set(kInts, left[i]);
      for (int j = 0; j < kInt8TileStrips; ++j) {
        Ints sum = add_products(codes[j], own, sums[i][j]);
        keep_in_register(sum);
        sums[i][j] = sum;
      }
    }
  }
  HWY_ALIGN float products[kInt8TileRows][kInt8TileStrips * kLanes];
  HWY_UNROLL(3)
  for (int j = 0; j < kInt8TileStrips; ++j) {
    const Vec scales = FullVector{}.load(weights.scales(column + j * kLanes));
    HWY_UNROLL(8)
    for (int i = 0; i < kInt8TileRows; ++i)
      FullVector{}.store(hn::ConvertTo(kFloats, sums[i][j]) * scales, products[i] + j * kLanes);
  }
  for (int64_t i = 0; i < std::min<int64_t>(kInt8TileRows, out.rows - row); ++i) {
    T* results = out.row<T>(row + i) + column;
    const Vec scale = splat(x.scales(row)[i]);
    for_lanes(std::min(kInt8TileStrips * kLanes, out.columns - column), [&](int64_t at, auto lanes) HWY_ATTR {
      __builtin_prefetch(results + kInt8TileRows * out.stride + at, 1);
      lanes.store(hn::MulAdd(lanes.load(products[i] + at), scale, accumulate ? lanes.load(results + at) : splat(0)),
                  results + at);
    });
  }
}

void int8_product(GemmOperand x, GemmOperand weights, Rows out, bool accumulate, float* workspace) {
  constexpr int64_t kTileColumns = kInt8TileStrips * kLanes;
  const int64_t depth = round_up(x.columns, kHadamardSize);
  const int64_t x_strips = ceil_div(x.rows, kLanes);
  const int64_t column_tiles = ceil_div(weights.rows, kTileColumns);
  const Strips left{reinterpret_cast<int32_t*>(workspace + thread_count() * depth * kLanes), depth / 4};
  const Strips right{left.codes(x_strips * kLanes), left.words};
  const auto encode = [&](const GemmOperand& matrix, int64_t strips, int offset, const Strips& to) {
    parallel_ranges(strips, [&](int thread, int64_t begin, int64_t end) {
      for (int64_t strip = begin; strip < end; ++strip)
        encode_strip(matrix, strip * kLanes, offset, workspace + thread * depth * kLanes, to);
    });
  };
  encode(weights, column_tiles * kInt8TileStrips, kWeightOffset, right);
  encode(x, x_strips, 0, left);
  parallel_ranges(ceil_div(x.rows, kBlockRows) * column_tiles, [&](int /*thread*/, int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task / column_tiles * kBlockRows;
      with_type(out.dtype, [&]<typename T>(T) {
        for (int64_t row = first; row < std::min(first + kBlockRows, x.rows); row += kInt8TileRows)
          multiply_int8_tile<T>(left, right, row, task % column_tiles * kTileColumns, out, accumulate);
      });
    }
  });
}

// A quantised operand as oneDNN reads it: rows of signed codes, padded to a multiple of kInt8BlockStep.
struct CodeRows {
  CodeRows(float* memory, const GemmOperand& matrix)
      : rows(round_up(matrix.rows, kInt8BlockStep)),
        words(round_up(matrix.columns, kHadamardSize) / 4),
        codes(memory),
        scales(memory + rows * words) {}

  void encode(const GemmOperand& matrix, float* scratch, int64_t scratch_floats) const {
    parallel_ranges(rows / kLanes, [&](int thread, int64_t begin, int64_t end) HWY_ATTR {
      float* rotated = scratch + thread * scratch_floats;
      const Strips strip{reinterpret_cast<int32_t*>(rotated + 4 * words * kLanes), words};
      for (int64_t first = begin * kLanes; first < end * kLanes; first += kLanes) {
        const int64_t start = std::min(first, matrix.rows);
        encode_strip(matrix.block(start, matrix.rows - start, 0, matrix.columns), 0, 0, rotated, strip);
        transpose({reinterpret_cast<float*>(strip.data), words, kLanes, kLanes}, codes + first * words, words);
        std::copy_n(strip.scales(0), kLanes, scales + first);
      }
    });
  }

  int64_t rows;
  int64_t words;
  float* codes;
  float* scales;
};

template <typename T>
void scale_block(const int32_t* sums, const float* row_scales, const float* column_scales, Rows out, bool accumulate) {
  for (int64_t row = 0; row < out.rows; ++row) {
    T* results = out.row<T>(row);
    for_lanes(out.columns, [&](int64_t at, auto lanes) HWY_ATTR {
      const Vec products =
          hn::ConvertTo(kFloats, hn::LoadU(kInts, sums + row * kInt8Block + at)) * lanes.load(column_scales + at);
      lanes.store(hn::MulAdd(products, splat(row_scales[row]), accumulate ? lanes.load(results + at) : splat(0)),
                  results + at);
    });
  }
}

void onednn_int8_product(GemmOperand x, GemmOperand weights, Rows out, bool accumulate, float* workspace) {
  const int64_t depth = round_up(x.columns, kHadamardSize);
  const int64_t scratch_floats = int8_scratch_floats(depth);
  const CodeRows left(workspace + thread_count() * scratch_floats, x);
  const CodeRows right(left.scales + left.rows, weights);
  left.encode(x, workspace, scratch_floats);
  right.encode(weights, workspace, scratch_floats);
  const int64_t across = ceil_div(out.columns, kInt8Block);
  parallel_tasks(ceil_div(out.rows, kInt8Block) * across, [&](int thread, int64_t task) HWY_ATTR {
    const int64_t row = task / across * kInt8Block;
    const int64_t column = task % across * kInt8Block;
    const Rows part =
        out.block(row, std::min(kInt8Block, out.rows - row), column, std::min(kInt8Block, out.columns - column));
    auto* sums = reinterpret_cast<int32_t*>(workspace + thread * scratch_floats);
    const BlockProduct product{BlockProduct::int8_to_int32,
                               round_up(part.rows, kInt8BlockStep),
                               depth,
                               round_up(part.columns, kInt8BlockStep),
                               {depth, 1},
                               {1, depth},
                               kInt8Block};
    if constexpr (kHasOneDnn) product.run(left.codes + row * left.words, right.codes + column * right.words, sums);
    with_type(out.dtype, [&]<typename T>(T) HWY_ATTR {
      scale_block<T>(sums, left.scales + row, right.scales + column, part, accumulate);
    });
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(int8_product);
HWY_EXPORT(onednn_int8_product);

// It serves both products. Rows are padded to 48, which every target's strips and tiles divide, or to kInt8BlockStep.
int64_t int8_matmul_workspace(int64_t rows, int64_t inputs, int64_t outputs) {
  const int64_t depth = round_up(inputs, kHadamardSize);
  return thread_count() * HWY_NAMESPACE::int8_scratch_floats(depth) +
         (rows + outputs + 2 * HWY_NAMESPACE::kInt8BlockStep) * (depth / 4 + 2);
}

void onednn_int8_matmul(GemmOperand x, GemmOperand weights, Rows out, bool accumulate, float* workspace) {
  HWY_DYNAMIC_DISPATCH(onednn_int8_product)(x, weights, out, accumulate, workspace);
}

void int8_matmul(GemmOperand x, GemmOperand weights, Rows out, bool accumulate, float* workspace) {
  HWY_DYNAMIC_DISPATCH(int8_product)(x, weights, out, accumulate, workspace);
}

}  // namespace braid::kernels::cpu
#endif
