#include <algorithm>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"
#include "base/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/optimizer.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

double add_squares(Rows values) {
  // Each block is short enough to sum in fp32, and the blocks are added in fp64.
  constexpr int64_t kBlock = 4096;
  double total = 0;
  with_type(values.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t i = 0; i < values.columns; i += kBlock) {
      total += dot(values.row<T>(0) + i, values.row<T>(0) + i, std::min(kBlock, values.columns - i));
    }
  });
  return total;
}

void round_range(const float* values, Rows out) {
  const int dropped = bits_dropped_by(out.dtype);
  with_type(out.dtype, [&]<typename T>(T) HWY_ATTR {
    for_lanes(out.columns, [&](int64_t i, auto lanes) HWY_ATTR {
      lanes.store(rounded_weight(lanes.load(values + i), dropped), out.row<T>(0) + i);
    });
  });
}

// Returns the random bits for rounding the first moment. The second moment's are these hashed again.
HWY_INLINE Words random_bits_at(const AdamWStep& step, int64_t index) {
  return hash_bits(hn::Iota(kWords, step.dither + static_cast<uint32_t>(index)));
}

template <typename Stored, typename T>
HWY_INLINE void update_unquantized(AdamWStep step, const T* gradients, AdamWState state, int64_t begin, int64_t end) {
  auto* first = static_cast<Stored*>(state.first.values);
  auto* second = static_cast<Stored*>(state.second.values);
  for_lanes(end - begin, [&](int64_t done, auto lanes) HWY_ATTR {
    const int64_t i = begin + done;
    VecPair moments = next_moments(step, lanes.load(gradients + i), {lanes.load(first + i), lanes.load(second + i)});
    lanes.store(next_weight(step, lanes.load(state.weights + i), moments), state.weights + i);
    if constexpr (!hwy::IsSame<Stored, float>()) {
      constexpr int kDropped = bits_dropped_by(DType::bf16);
      const Words random_bits = random_bits_at(step, i);
      moments = {round_stochastically(random_bits, moments.first, kDropped),
                 round_stochastically(hash_bits(random_bits), moments.second, kDropped)};
    }
    lanes.store(moments.first, first + i);
    lanes.store(moments.second, second + i);
  });
}

template <typename Code>
HWY_INLINE Vec load_codes(const Moment& moment, int64_t index) {
  const auto codes = hn::LoadU(hn::Rebind<Code, Floats>(), static_cast<const Code*>(moment.values) + index);
  return hn::ConvertTo(kFloats, hn::PromoteTo(hn::RebindToSigned<Floats>(), codes));
}

template <typename Code>
HWY_INLINE void store_codes(Vec codes, const Moment& moment, int64_t index) {
  constexpr hn::Rebind<Code, Floats> kCodes;
  hn::StoreU(hn::DemoteTo(kCodes, hn::NearestInt(codes)), kCodes, static_cast<Code*>(moment.values) + index);
}

template <typename T>
HWY_INLINE void update_quantized_block(AdamWStep step, const T* gradients, AdamWState state, int64_t block) {
  float& first_absmax = state.first.absmax[block];
  float& second_absmax = state.second.absmax[block];
  // Two arrays rather than an array of VecPair, since GCC cannot generate the implicit constructor for an Arm target.
  Vec firsts[kQuantBlock / kLanes];
  Vec seconds[kQuantBlock / kLanes];
  VecPair absmax{splat(kMinAbsmax), splat(kMinAbsmax)};
  for (int64_t part = 0; part < kQuantBlock / kLanes; ++part) {
    const int64_t i = block * kQuantBlock + part * kLanes;
    const VecPair next =
        next_moments(step, FullVector{}.load(gradients + i),
                     {decoded_moment(load_codes<int8_t>(state.first, i), splat(first_absmax), kFirstMomentCode),
                      decoded_moment(load_codes<uint8_t>(state.second, i), splat(second_absmax), kSecondMomentCode)});
    FullVector{}.store(next_weight(step, FullVector{}.load(state.weights + i), next), state.weights + i);
    absmax = {hn::Max(absmax.first, hn::Abs(next.first)), hn::Max(absmax.second, next.second)};
    firsts[part] = next.first;
    seconds[part] = next.second;
  }
  first_absmax = hn::ReduceMax(kFloats, absmax.first);
  second_absmax = hn::ReduceMax(kFloats, absmax.second);
  for (int64_t part = 0; part < kQuantBlock / kLanes; ++part) {
    const int64_t i = block * kQuantBlock + part * kLanes;
    const Words random_bits = random_bits_at(step, i);
    store_codes<int8_t>(moment_code(random_bits, firsts[part], splat(first_absmax), kFirstMomentCode), state.first, i);
    store_codes<uint8_t>(
        second_moment_code(hash_bits(random_bits), seconds[part], splat(second_absmax), kSecondMomentCode),
        state.second, i);
  }
}

void update(AdamWStep step, Rows gradients, AdamWState state, int64_t begin, int64_t end) {
  with_type(gradients.dtype, [&]<typename T>(T) HWY_ATTR {
    const T* values = gradients.row<T>(0);
    if (state.type == MomentType::f32) return update_unquantized<float>(step, values, state, begin, end);
    if (state.type == MomentType::bf16) return update_unquantized<hwy::bfloat16_t>(step, values, state, begin, end);
    for (int64_t block = begin / kQuantBlock; block < end / kQuantBlock; ++block)
      update_quantized_block(step, values, state, block);
  });
  if (state.rounded) round_range(state.weights + begin, state.rounded.block(0, 1, begin, end - begin));
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(add_squares);
HWY_EXPORT(round_range);
HWY_EXPORT(update);

void sum_of_squares(Rows values, float* /*parts*/, float* out) {
  const int64_t count = values.columns;
  constexpr int64_t kParts = 256;
  double parts[kParts];
  parallel_ranges(kParts, [&](int, int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t first = count * part / kParts;
      parts[part] = HWY_DYNAMIC_DISPATCH(add_squares)(values.block(0, 1, first, count * (part + 1) / kParts - first));
    }
  });
  double total = 0;
  for (const double part : parts) total += part;
  *out = static_cast<float>(total);
}

void stochastic_round(const float* values, Rows out) {
  parallel_ranges(out.columns, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(round_range)(values + begin, out.block(0, 1, begin, end - begin));
  });
}

void adamw(const AdamWStep& step, Rows gradients, const AdamWState& state) {
  // Works in chunks, so that the new weights are still in L1 when they are downcast.
  constexpr int64_t kChunk = 16 * kQuantBlock;
  parallel_ranges(ceil_div(gradients.columns, kChunk), [&](int, int64_t begin, int64_t end) {
    for (int64_t i = begin * kChunk; i < end * kChunk; i += kChunk)
      HWY_DYNAMIC_DISPATCH(update)(step, gradients, state, i, std::min(i + kChunk, gradients.columns));
  });
}

}  // namespace braid::kernels::cpu
#endif
