// Highway includes this once for each target, so the guard toggles.
#if defined(BRAID_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_SIMD_INL_H
#undef BRAID_SIMD_INL_H
#else
#define BRAID_SIMD_INL_H
#endif

#include <cstdint>

#include <hwy/highway.h>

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

// A whole vector of an array. Loads widen 16-bit types.
struct Whole {
  template <typename Stored>
  HWY_INLINE Vec load(const Stored* from) const {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<Stored, Floats>(), from));
  }
  HWY_INLINE Vec load(const float* from) const { return hn::LoadU(kFloats, from); }
  HWY_INLINE Vec load_or(Vec /*filler*/, const float* from) const { return load(from); }
  HWY_INLINE void store(Vec value, float* to) const { hn::StoreU(value, kFloats, to); }
};

// The last elements of an array. The other lanes load as zero and are not stored.
struct Tail {
  size_t count;

  template <typename Stored>
  HWY_INLINE Vec load(const Stored* from) const {
    const hn::Rebind<uint16_t, Floats> bits;
    const auto loaded = hn::LoadN(bits, reinterpret_cast<const uint16_t*>(from), count);
    return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<Stored, Floats>(), loaded));
  }
  HWY_INLINE Vec load(const float* from) const { return hn::LoadN(kFloats, from, count); }
  HWY_INLINE Vec load_or(Vec filler, const float* from) const { return hn::LoadNOr(filler, kFloats, from, count); }
  HWY_INLINE void store(Vec value, float* to) const { hn::StoreN(value, kFloats, to, count); }
};

// body(index, lanes) over [0, count), so that a loop and its tail are written once.
template <typename Body>
HWY_INLINE void for_lanes(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, Whole{});
  if (i < count) body(i, Tail{static_cast<size_t>(count - i)});
}

// Four sums, because one would wait on the latency of each addition.
template <typename Stored>
HWY_INLINE float dot(const float* a, const Stored* b, int64_t count) {
  Vec sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  int64_t done = 0;
  while (done + 4 * kLanes <= count) {
    for (Vec& sum : sums) {
      sum = hn::MulAdd(Whole{}.load(a + done), Whole{}.load(b + done), sum);
      done += kLanes;
    }
  }
  for_lanes(count - done, [&](int64_t i, auto lanes) HWY_ATTR {
    sums[0] = hn::MulAdd(lanes.load(a + done + i), lanes.load(b + done + i), sums[0]);
  });
  return hn::ReduceSum(kFloats, (sums[0] + sums[1]) + (sums[2] + sums[3]));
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

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
