// Highway includes this once for each target, so the guard toggles.
#if defined(BRAID_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_SIMD_INL_H
#undef BRAID_SIMD_INL_H
#else
#define BRAID_SIMD_INL_H
#endif

#include <cmath>
#include <cstdint>
#include <cstring>

#include <hwy/highway.h>

#include "backend/kernels/cpu/element_type.h"
#include "backend/kernels/views.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vec splat(float value) {
  return hn::Set(kFloats, value);
}

constexpr hn::RebindToUnsigned<Floats> kWords;
using Words = hn::Vec<hn::RebindToUnsigned<Floats>>;

HWY_INLINE Words splat_word(uint32_t word) {
  return hn::Set(kWords, word);
}

HWY_INLINE Words bits_of(Vec value) {
  return hn::BitCast(kWords, value);
}

HWY_INLINE Vec from_bits(Words bits) {
  return hn::BitCast(kFloats, bits);
}

// Pins a tile's accumulator. With few registers to spare, GCC would otherwise reorder the tile and spill, or keep two
// copies of an integer vector, and the loop would be half as fast.
template <typename Vector>
HWY_INLINE void keep_in_register([[maybe_unused]] Vector& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("" : "+v"(sum.raw));
#endif
}

template <typename NarrowVec>
HWY_INLINE Vec promote(NarrowVec narrow) {
  const Vec wide = hn::PromoteTo(kFloats, narrow);
  if constexpr (HWY_TARGET == HWY_SSE2 && hwy::IsSame<hn::TFromV<NarrowVec>, hwy::float16_t>()) {
    // Without F16C, Highway reads infinity and NaN as large numbers, which would hide an overflow from the loss scale.
    return hn::IfThenElse(hn::Ge(hn::Abs(wide), splat(0x1p16F)), wide * splat(INFINITY), wide);
  }
  return wide;
}

// Loads and stores a full vector of an array. Loads upcast 16-bit types, and stores round to nearest even.
struct FullVector {
  template <typename Narrow>
  HWY_INLINE Vec load(const Narrow* from) const {
    return promote(hn::LoadU(hn::Rebind<Narrow, Floats>(), from));
  }
  HWY_INLINE Vec load(const float* from) const { return hn::LoadU(kFloats, from); }
  template <typename T>
  HWY_INLINE Vec load_or(Vec /*filler*/, const T* from) const {
    return load(from);
  }
  template <typename Narrow>
  HWY_INLINE void store(Vec value, Narrow* to) const {
    constexpr hn::Rebind<Narrow, Floats> kNarrow;
    hn::StoreU(hn::DemoteTo(kNarrow, value), kNarrow, to);
  }
  HWY_INLINE void store(Vec value, float* to) const { hn::StoreU(value, kFloats, to); }
};

// Loads and stores the last, partial vector of an array. The other lanes load as zero and are not stored.
struct Tail {
  static constexpr hn::Rebind<uint16_t, Floats> kBits{};
  size_t count;

  template <typename Narrow>
  HWY_INLINE Vec load(const Narrow* from) const {
    const auto loaded = hn::LoadN(kBits, reinterpret_cast<const uint16_t*>(from), count);
    return promote(hn::BitCast(hn::Rebind<Narrow, Floats>(), loaded));
  }
  HWY_INLINE Vec load(const float* from) const { return hn::LoadN(kFloats, from, count); }
  template <typename T>
  HWY_INLINE Vec load_or(Vec filler, const T* from) const {
    return hn::IfThenElse(hn::FirstN(kFloats, count), load(from), filler);
  }
  template <typename Narrow>
  HWY_INLINE void store(Vec value, Narrow* to) const {
    const auto rounded = hn::BitCast(kBits, hn::DemoteTo(hn::Rebind<Narrow, Floats>(), value));
    hn::StoreN(rounded, kBits, reinterpret_cast<uint16_t*>(to), count);
  }
  HWY_INLINE void store(Vec value, float* to) const { hn::StoreN(value, kFloats, to, count); }
};

// Calls body(index, lanes) for each vector of [0, count), so that a loop and its tail are written once.
template <typename Body>
HWY_INLINE void for_lanes(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, FullVector{});
  if (i < count) body(i, Tail{static_cast<size_t>(count - i)});
}

template <typename From, typename To>
HWY_INLINE void convert(const From* from, int64_t count, To* to) {
  for_lanes(count, [&](int64_t i, auto lanes) HWY_ATTR { lanes.store(lanes.load(from + i), to + i); });
}

template <typename From, typename To>
HWY_INLINE void convert_scaled(const From* from, int64_t count, float scale, To* to) {
  for_lanes(count, [&](int64_t i, auto lanes) HWY_ATTR { lanes.store(lanes.load(from + i) * splat(scale), to + i); });
}

// Stores fp32 sums, whose rows are `stride` apart, or adds them to what `out` holds.
HWY_INLINE void store_sums(const float* sums, int64_t stride, Rows out, bool accumulate) {
  with_type(out.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = 0; row < out.rows; ++row) {
      T* results = out.row<T>(row);
      for_lanes(out.columns, [&](int64_t i, auto lanes) HWY_ATTR {
        const Vec sum = lanes.load(sums + row * stride + i);
        lanes.store(accumulate ? sum + lanes.load(results + i) : sum, results + i);
      });
    }
  });
}

// Uses four accumulators, because a single one would wait on the latency of each addition.
template <typename A, typename B>
HWY_INLINE float dot(const A* a, const B* b, int64_t count) {
  Vec sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  int64_t done = 0;
  while (done + 4 * kLanes <= count) {
    for (Vec& sum : sums) {
      sum = hn::MulAdd(FullVector{}.load(a + done), FullVector{}.load(b + done), sum);
      done += kLanes;
    }
  }
  for_lanes(count - done, [&](int64_t i, auto lanes) HWY_ATTR {
    sums[0] = hn::MulAdd(lanes.load(a + done + i), lanes.load(b + done + i), sums[0]);
  });
  return hn::ReduceSum(kFloats, (sums[0] + sums[1]) + (sums[2] + sums[3]));
}

template <typename D>
HWY_INLINE hn::Vec128<float> sum_of_blocks([[maybe_unused]] D tag, hn::Vec<D> value) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return value;
  } else {
    const hn::Half<D> half;
    return sum_of_blocks(half, hn::LowerHalf(half, value) + hn::UpperHalf(half, value));
  }
}

// Stores the horizontal sum of each vector, with under half the shuffles of four separate reductions.
HWY_INLINE void store_four_sums(const Vec (&vectors)[4], float* to) {
  static constexpr hn::Repartition<double, Floats> kPairs;
  const auto halved = [](Vec a, Vec b) HWY_ATTR {
    return hn::BitCast(kPairs, hn::InterleaveLower(kFloats, a, b) + hn::InterleaveUpper(kFloats, a, b));
  };
  const auto first = halved(vectors[0], vectors[1]);
  const auto second = halved(vectors[2], vectors[3]);
  const Vec in_blocks = hn::BitCast(kFloats, hn::InterleaveLower(kPairs, first, second)) +
                        hn::BitCast(kFloats, hn::InterleaveUpper(kPairs, first, second));
  hn::StoreU(sum_of_blocks(kFloats, in_blocks), hn::Full128<float>(), to);
}

// e^x for x that is not much above 0, to two units in the last place. Unlike Highway's, it keeps a NaN, which must
// reach the loss, and it gives 0 below e^-64, so that no later product is a slow denormal.
HWY_INLINE Vec exp_of_negative(Vec x) {
  // Adding this leaves round(x / ln 2) + 127, the result's exponent field, in the low bits.
  const Vec rounder = splat(0x1.8p23F + 127);
  const Vec shifted = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Vec power = shifted - rounder;
  const Vec rest = hn::NegMulAdd(power, splat(1.42860677e-6F), hn::NegMulAdd(power, splat(0.693145752F), x));
  Vec series = splat(1.F / 720);
  for (const float term : {1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F, 1.F})
    series = hn::MulAdd(series, rest, splat(term));
  const Vec two_to_power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Floats>(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-64)), series * two_to_power);
}

#define BRAID_FORMULA HWY_INLINE
#include "backend/kernels/formulas-inl.h"

constexpr hn::RebindToSigned<Floats> kInts;
constexpr hn::Rebind<int8_t, Floats> kSignedBytes;
constexpr hn::Rebind<uint8_t, Floats> kBytes;

HWY_INLINE Vec nf4_value(hn::Vec<decltype(kInts)> code) {
  if constexpr (kLanes < 8) {
    return hn::GatherIndex(kFloats, kNf4Levels.data(), code);
  } else {
    return hn::TwoTablesLookupLanes(kFloats, FullVector{}.load(kNf4Levels.data()),
                                    FullVector{}.load(kNf4Levels.data() + kLanes % 16),
                                    hn::IndicesFromVec(kFloats, code));
  }
}

// Dequantises one vector of a record's block of weights.
template <QuantType kQuantType>
HWY_INLINE Vec decoded_weights(const uint8_t* record, int64_t vector) {
  float scale = 0;
  std::memcpy(&scale, record, kScaleBytes);
  const int64_t first = vector * kLanes;
  const uint8_t* codes = record + kScaleBytes + (kQuantType == QuantType::nf4 ? first % (kQuantBlock / 2) : first);
  if constexpr (kQuantType == QuantType::int8) {
    const auto code = hn::PromoteTo(kInts, hn::LoadU(kSignedBytes, reinterpret_cast<const int8_t*>(codes)));
    return hn::ConvertTo(kFloats, code) * splat(scale);
  } else {
    const auto code = hn::PromoteTo(kInts, hn::LoadU(kBytes, codes));
    if constexpr (kQuantType == QuantType::fp8) return fp8_value(hn::BitCast(kWords, code)) * splat(scale);
    return nf4_value(first < kQuantBlock / 2 ? hn::And(code, hn::Set(kInts, 15)) : hn::ShiftRight<4>(code)) *
           splat(scale);
  }
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
