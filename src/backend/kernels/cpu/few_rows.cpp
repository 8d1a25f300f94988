#include <algorithm>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"
#include "base/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/few_rows.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

// A tile's accumulators, a vector of weights for each of its columns, and one vector of x fill the registers.
constexpr int kTileRows = 4;
constexpr int kTileColumns = HWY_ARCH_X86 && kLanes < 16 ? 3 : 4;
// A thread splits its outputs into one contiguous run for each column of a tile. Memory is then read in a few long
// sequential streams, which the hardware prefetcher can follow. It cannot follow interleaved reads of adjacent rows.
constexpr int kRuns = kTileColumns;
// The weights of this many outputs of each run stay in cache while every tile of rows passes over them.
constexpr int64_t kStripOutputs = 4;
// This many outputs of each run are stored together.
constexpr int64_t kStoredOutputs = 16;

// A reader decodes one step, kStepBytes of a weight row, into kVectors vectors. `pack` lays out a row of x to match.
struct InOrder {
  template <typename T>
  static HWY_INLINE void pack(const T* x, int64_t count, float* packed) {
    convert(x, count, packed);
  }
  static HWY_INLINE Vec multiply_add(Vec x, Vec weights, Vec sum) { return hn::MulAdd(x, weights, sum); }
};

template <typename T>
struct PlainReader : InOrder {
  static constexpr int kVectors = 2;
  static constexpr int64_t kValues = kVectors * kLanes;
  static constexpr int64_t kStepBytes = kValues * sizeof(T);

  static HWY_INLINE Vec read(const uint8_t* step, int vector) {
    return FullVector{}.load(reinterpret_cast<const T*>(step) + vector * kLanes);
  }
};

template <QuantType kQuantType>
struct QuantizedReader : InOrder {
  static constexpr int kVectors = kQuantBlock / kLanes;
  static constexpr int64_t kValues = kQuantBlock;
  static constexpr int64_t kStepBytes = record_bytes(kQuantType);

  static HWY_INLINE Vec read(const uint8_t* step, int vector) { return decoded_weights<kQuantType>(step, vector); }
};

// A 32-bit word holds two bf16 values, and a shift or a mask converts either to fp32, with no shuffle.
struct EvenOddReader : PlainReader<hwy::bfloat16_t> {
  template <typename T>
  static HWY_INLINE void pack(const T* x, int64_t count, float* packed) {
    for (int64_t i = 0; i < count; i += kValues) {
      const Vec low = FullVector{}.load(x + i);
      const Vec high = FullVector{}.load(x + i + kLanes);
      FullVector{}.store(hn::ConcatEven(kFloats, high, low), packed + i);
      FullVector{}.store(hn::ConcatOdd(kFloats, high, low), packed + i + kLanes);
    }
  }
  static HWY_INLINE Vec read(const uint8_t* step, int vector) {
    const Words pairs = hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(step));
    return from_bits(vector == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, splat_word(0xFFFF0000)));
  }
};

// For when x is bf16 too, and the CPU has a dot-product instruction that multiplies both halves of each word.
struct PairReader : PairProduct {
  static constexpr int kVectors = 1;
  static constexpr int64_t kValues = 2 * kLanes;
  static constexpr int64_t kStepBytes = 2 * kValues;

  static HWY_INLINE void pack(const hwy::bfloat16_t* x, int64_t count, float* packed) {
    std::memcpy(packed, x, count * sizeof(*x));
  }
  static HWY_INLINE Vec read(const uint8_t* step, int /*vector*/) {
    return FullVector{}.load(reinterpret_cast<const float*>(step));
  }
};

// Prefetches the next strip's weights, at the pace of the work on the current strip.
struct Lookahead {
  const uint8_t* next;
  int64_t run_bytes;
  int64_t pace;

  template <int64_t kMaxBytes>
  HWY_INLINE void advance() {
    for (int run = 0; run < kRuns; ++run) {
      for (int64_t line = 0; line < kMaxBytes; line += 64) __builtin_prefetch(next + run * run_bytes + line, 0, 2);
    }
    next += pace;
  }
};

using Sums = float[kRuns][kFewRows][kStoredOutputs];

struct Tile {
  const float* x;
  int64_t inputs;
  const uint8_t* weights[kRuns];
  Sums& sums;
  int64_t first_row;
  int64_t output;
};

// The summation order does not depend on kRows, so a row's result does not depend on the other rows of the batch.
template <typename Reader, int kRows>
HWY_INLINE void multiply_tile(const Tile& tile, Lookahead& lookahead) {
  Vec sums[kRows][kTileColumns];
  for (auto& row : sums) {
    for (Vec& sum : row) sum = splat(0);
  }
  const float* x = tile.x;
  const int64_t row_bytes = tile.inputs / Reader::kValues * Reader::kStepBytes;
  for (int64_t offset = 0; offset < row_bytes; offset += Reader::kStepBytes) {
    lookahead.advance<Reader::kStepBytes>();
    HWY_UNROLL(16)
    for (int vector = 0; vector < Reader::kVectors; ++vector, x += kLanes) {
      Vec weights[kTileColumns];
      for (int column = 0; column < kTileColumns; ++column)
        weights[column] = Reader::read(tile.weights[column] + offset, vector);
      for (int row = 0; row < kRows; ++row) {
        const Vec input = FullVector{}.load(x + row * tile.inputs);
        for (int column = 0; column < kTileColumns; ++column)
          sums[row][column] = Reader::multiply_add(input, weights[column], sums[row][column]);
        if constexpr (kLanes < 16) {
          for (Vec& sum : sums[row]) keep_in_register(sum);
        }
      }
    }
  }
  constexpr int kSums = kRows * kRuns;
  HWY_UNROLL(4)
  for (int first = 0; first < kSums; first += 4) {
    Vec four[4];
    for (int i = first; i < first + 4; ++i) four[i - first] = i < kSums ? sums[i / kRuns][i % kRuns] : splat(0);
    float totals[4];
    store_four_sums(four, totals);
    for (int i = first; i < std::min(first + 4, kSums); ++i)
      tile.sums[i % kRuns][tile.first_row + i / kRuns][tile.output] = totals[i - first];
  }
}

template <typename Reader, int kRows = kTileRows>
HWY_INLINE void multiply_tile_of(int64_t rows, const Tile& tile, Lookahead& lookahead) {
  if (rows >= kRows) return multiply_tile<Reader, kRows>(tile, lookahead);
  if constexpr (kRows > 1) multiply_tile_of<Reader, kRows - 1>(rows, tile, lookahead);
}

struct PackedProduct {
  const float* x;
  int64_t inputs;
  const uint8_t* weights;
  Rows out;
  bool accumulate;
};

template <typename Reader>
void multiply_outputs(const PackedProduct& product, int64_t begin, int64_t end) {
  const Rows& out = product.out;
  const int64_t row_bytes = product.inputs / Reader::kValues * Reader::kStepBytes;
  const int64_t run_length = ceil_div(end - begin, kRuns);
  const int64_t pace = ceil_div(Reader::kStepBytes, ceil_div(out.rows, kTileRows));
  const auto weights_of = [&](int64_t output) { return product.weights + output * row_bytes; };
  HWY_ALIGN Sums sums;
  for (int64_t first = begin; first < begin + run_length; first += kStoredOutputs) {
    const int64_t count = std::min(kStoredOutputs, begin + run_length - first);
    for (int64_t strip = 0; strip < count; strip += kStripOutputs) {
      Lookahead lookahead{weights_of(first + strip + kStripOutputs), run_length * row_bytes, pace};
      for (int64_t row = 0; row < out.rows; row += kTileRows) {
        for (int64_t output = strip; output < std::min(strip + kStripOutputs, count); ++output) {
          Tile tile{product.x + row * product.inputs, product.inputs, {}, sums, row, output};
          for (int run = 0; run < kRuns; ++run)
            tile.weights[run] = weights_of(std::min(first + run * run_length + output, end - 1));
          multiply_tile_of<Reader>(out.rows - row, tile, lookahead);
        }
      }
    }
    for (int64_t run = 0, column = first; run < kRuns && column < end; ++run, column += run_length)
      store_sums(sums[run][0], kStoredOutputs, out.block(0, out.rows, column, std::min(count, end - column)),
                 product.accumulate);
  }
}

template <typename Reader, typename T>
void pack_and_multiply(Rows x, float* packed, const PackedProduct& product) {
  for (int64_t row = 0; row < x.rows; ++row) Reader::pack(x.row<T>(row), x.columns, packed + row * x.columns);
  parallel_ranges(product.out.columns,
                  [&](int, int64_t begin, int64_t end) { multiply_outputs<Reader>(product, begin, end); });
}

void few_rows(Rows x, StoredMatrix weights, Rows out, bool accumulate, float* workspace) {
  const PackedProduct product{workspace, x.columns, static_cast<const uint8_t*>(weights.data), out, accumulate};
  with_type(x.dtype, [&]<typename T>(T) HWY_ATTR {
    if (weights.quant_type != QuantType::none) {
      return with_quant_type(weights.quant_type, [&]<QuantType kQuantType>() HWY_ATTR {
        pack_and_multiply<QuantizedReader<kQuantType>, T>(x, workspace, product);
      });
    }
    if (weights.dtype == DType::f32) return pack_and_multiply<PlainReader<float>, T>(x, workspace, product);
    if (weights.dtype == DType::f16) return pack_and_multiply<PlainReader<hwy::float16_t>, T>(x, workspace, product);
    constexpr bool kInPairs = kHasPairProduct && std::is_same_v<T, Bf16>;
    pack_and_multiply<std::conditional_t<kInPairs, PairReader, EvenOddReader>, T>(x, workspace, product);
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(few_rows);

void multiply_few_rows(Rows x, StoredMatrix weights, Rows out, bool accumulate, float* workspace) {
  HWY_DYNAMIC_DISPATCH(few_rows)(x, weights, out, accumulate, workspace);
}

}  // namespace braid::kernels::cpu
#endif
