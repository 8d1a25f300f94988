#include <algorithm>
#include <cstring>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/block_codec.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

constexpr int64_t kVectors = kQuantBlock / kLanes;

// One quantisation block in fp32, held in registers as far as it fits.
struct Block {
  Vec values[kVectors];

  template <typename T>
  HWY_INLINE void load(const T* from) {
    for (int64_t i = 0; i < kVectors; ++i) values[i] = FullVector{}.load(from + i * kLanes);
  }

  template <typename T>
  HWY_INLINE void store(T* to) const {
    for (int64_t i = 0; i < kVectors; ++i) FullVector{}.store(values[i], to + i * kLanes);
  }

  HWY_INLINE void clear() {
    for (Vec& value : values) value = splat(0);
  }

  HWY_INLINE void add_decoded(const uint8_t* record, int bits) {
    float scale = 0;
    std::memcpy(&scale, record, kScaleBytes);
    const uint8_t* codes = record + kScaleBytes;
    const auto add = [&](int64_t i, auto code)
                         HWY_ATTR { values[i] = hn::MulAdd(hn::ConvertTo(kFloats, code), splat(scale), values[i]); };
    for (int64_t i = 0; bits == 8 && i < kVectors; ++i)
      add(i, hn::PromoteTo(kInts, hn::LoadU(kSignedBytes, reinterpret_cast<const int8_t*>(codes) + i * kLanes)));
    for (int64_t i = 0; bits == 4 && i < kVectors / 2; ++i) {
      const auto both = hn::PromoteTo(kInts, hn::LoadU(kBytes, codes + i * kLanes));
      add(i, hn::And(both, hn::Set(kInts, 15)) - hn::Set(kInts, 8));
      add(i + kVectors / 2, hn::ShiftRight<4>(both) - hn::Set(kInts, 8));
    }
  }

  template <QuantType kQuantType>
  HWY_INLINE void load_weights(const uint8_t* record) {
    for (int64_t i = 0; i < kVectors; ++i) values[i] = decoded_weights<kQuantType>(record, i);
  }

  // Quantises the block into `record`, and leaves the quantisation error in `values`.
  HWY_INLINE void encode(uint8_t* record, int bits) {
    Vec absmax = splat(0);
    Vec nan_unless_finite = splat(0);
    for (const Vec& value : values) {
      absmax = hn::Max(absmax, hn::Abs(value));
      nan_unless_finite = hn::MulAdd(value, splat(0), nan_unless_finite);
    }
    const float scale = std::max(hn::ReduceMax(kFloats, absmax) * (1 / largest_code(bits)), kMinScale) +
                        hn::ReduceSum(kFloats, nan_unless_finite);
    std::memcpy(record, &scale, kScaleBytes);
    uint8_t* codes = record + kScaleBytes;
    const auto quantize = [&](int64_t i) HWY_ATTR {
      const auto code = hn::NearestInt(values[i] / splat(scale));
      values[i] = hn::NegMulAdd(hn::ConvertTo(kFloats, code), splat(scale), values[i]);
      return code;
    };
    for (int64_t i = 0; bits == 8 && i < kVectors; ++i)
      hn::StoreU(hn::DemoteTo(kSignedBytes, quantize(i)), kSignedBytes, reinterpret_cast<int8_t*>(codes) + i * kLanes);
    for (int64_t i = 0; bits == 4 && i < kVectors / 2; ++i) {
      const auto both = quantize(i) + hn::ShiftLeft<4>(quantize(i + kVectors / 2)) + hn::Set(kInts, 0x88);
      hn::StoreU(hn::DemoteTo(kBytes, both), kBytes, codes + i * kLanes);
    }
  }
};

void encode_range(Rows values, int bits, uint8_t* records, uint8_t* residuals, int64_t begin, int64_t end) {
  with_type(values.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t index = begin; index < end; ++index) {
      uint8_t* residual = residuals == nullptr ? nullptr : residuals + index * record_bytes(kResidualBits);
      Block block{};
      block.load(values.row<T>(0) + index * kQuantBlock);
      if (residual != nullptr) block.add_decoded(residual, kResidualBits);
      block.encode(records + index * record_bytes(bits), bits);
      if (residual != nullptr) block.encode(residual, kResidualBits);
    }
  });
}

void decode_range(const uint8_t* records, int bits, Rows values, bool accumulate, int64_t begin, int64_t end) {
  with_type(values.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t index = begin; index < end; ++index) {
      T* target = values.row<T>(0) + index * kQuantBlock;
      Block block{};
      if (accumulate) {
        block.load(target);
      } else {
        block.clear();
      }
      block.add_decoded(records + index * record_bytes(bits), bits);
      block.store(target);
    }
  });
}

void decode_weight_range(const uint8_t* records, QuantType quant_type, Rows values, int64_t begin, int64_t end) {
  with_type(values.dtype, [&]<typename T>(T) HWY_ATTR {
    with_quant_type(quant_type, [&]<QuantType kQuantType>() HWY_ATTR {
      for (int64_t index = begin; index < end; ++index) {
        Block block{};
        block.load_weights<kQuantType>(records + index * record_bytes(kQuantType));
        block.store(values.row<T>(0) + index * kQuantBlock);
      }
    });
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(encode_range);
HWY_EXPORT(decode_range);
HWY_EXPORT(decode_weight_range);

void encode_blocks(Rows values, int bits, uint8_t* records, uint8_t* residuals) {
  parallel_ranges(values.columns / kQuantBlock, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(encode_range)(values, bits, records, residuals, begin, end);
  });
}

void decode_blocks(const uint8_t* records, int bits, Rows values, bool accumulate) {
  parallel_ranges(values.columns / kQuantBlock, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(decode_range)(records, bits, values, accumulate, begin, end);
  });
}

void decode_weights(const uint8_t* records, QuantType quant_type, Rows values) {
  if (is_ggml(quant_type)) return decode_ggml_weights(records, quant_type, values);
  parallel_ranges(values.columns / kQuantBlock, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(decode_weight_range)(records, quant_type, values, begin, end);
  });
}

}  // namespace braid::kernels::cpu
#endif
