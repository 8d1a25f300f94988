// Highway includes this once for each target, so the guard toggles.
#if defined(BRAID_PAIRS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_PAIRS_INL_H
#undef BRAID_PAIRS_INL_H
#else
#define BRAID_PAIRS_INL_H
#endif

#include "backend/kernels/cpu/simd-inl.h"
#include "base/arithmetic.h"

// AVX-512's bf16 dot product multiplies both halves of a 32-bit lane, and adds both products to an fp32 sum. So a lane
// holds a pair: two bf16 values that are adjacent along the product's depth. Pairs are stored and moved as floats, and
// the code for fp32 matrices then serves for them too, at half the depth.
HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

using Bf16 = hwy::bfloat16_t;
constexpr hn::Repartition<Bf16, Floats> kHalves;
constexpr hn::Repartition<uint16_t, Floats> kHalfBits;

// Highway uses the instruction on AMD's cores, where it doubles the rate of fp32. On Intel's it is no faster.
constexpr bool kHasPairProduct = HWY_ARCH_X86 && HWY_NATIVE_DOT_BF16;

struct PairProduct {
  // A row of bf16 values need not be aligned as a float is.
  static HWY_INLINE Vec broadcast(const void* pair) {
    float bits = 0;
    std::memcpy(&bits, pair, sizeof bits);
    return splat(bits);
  }
  static HWY_INLINE Vec multiply_add(Vec a, Vec b, Vec sum) {
    Vec other_sum = splat(0);
    sum = hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(kHalves, a), hn::BitCast(kHalves, b), sum, other_sum);
    return hn::RearrangeToOddPlusEven(sum, other_sum);
  }
};

// Returns the pairs of up to 2 * kLanes adjacent values, padded with zeros.
HWY_INLINE Vec load_pairs(const Bf16* from, int64_t count) {
  const auto* bits = reinterpret_cast<const uint16_t*>(from);
  return hn::BitCast(kFloats, count >= 2 * kLanes ? hn::LoadU(kHalfBits, bits) : hn::LoadN(kHalfBits, bits, count));
}

HWY_INLINE Vec load_pairs(const float* from, int64_t count) {
  const auto load = [&](int64_t first) HWY_ATTR {
    if (count >= first + kLanes) return FullVector{}.load(from + first);
    return count > first ? Tail{static_cast<size_t>(count - first)}.load(from + first) : splat(0);
  };
  return hn::BitCast(kFloats, hn::OrderedDemote2To(kHalves, load(0), load(kLanes)));
}

// Pairs each row's adjacent values, for an operand whose depth runs along its rows. A row of `to` must have room for a
// whole number of vectors.
template <typename T>
HWY_INLINE Matrix pair_along_rows(Rows from, float* to, int64_t stride) {
  const Matrix pairs{to, from.rows, ceil_div(from.columns, 2), stride};
  for (int64_t row = 0; row < from.rows; ++row) {
    for (int64_t i = 0; i < from.columns; i += 2 * kLanes)
      FullVector{}.store(load_pairs(from.row<T>(row) + i, from.columns - i), pairs.row(row) + i / 2);
  }
  return pairs;
}

// Pairs each even row with the next, for an operand whose depth runs down its columns. Both dimensions are padded with
// zeros.
template <typename T>
HWY_INLINE Matrix pair_adjacent_rows(Rows from, float* to, int64_t stride) {
  const Matrix pairs{to, ceil_div(from.rows, 2), from.columns, stride};
  for (int64_t row = 0; row < from.rows; row += 2) {
    for (int64_t i = 0; i < from.columns; i += 2 * kLanes) {
      const auto halves_of = [&](int64_t index) HWY_ATTR {
        return hn::BitCast(kHalfBits,
                           index < from.rows ? load_pairs(from.row<T>(index) + i, from.columns - i) : splat(0));
      };
      const auto even = halves_of(row);
      const auto odd = halves_of(row + 1);
      float* target = pairs.row(row / 2) + i;
      FullVector{}.store(hn::BitCast(kFloats, hn::InterleaveWholeLower(kHalfBits, even, odd)), target);
      if (i + kLanes < from.columns)
        FullVector{}.store(hn::BitCast(kFloats, hn::InterleaveWholeUpper(kHalfBits, even, odd)), target + kLanes);
    }
  }
  return pairs;
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
