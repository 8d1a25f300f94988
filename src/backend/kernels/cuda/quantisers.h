#pragma once

#include "backend/kernels/cuda/packs.h"
#include "backend/kernels/ggml_blocks.h"

namespace braid::kernels::cuda {

__device__ constexpr std::array kNf4LevelsOnDevice = kNf4Levels;

// Accumulates the largest magnitude of some values. The scale is NaN unless all of them are finite.
struct AbsMax {
  float largest = 0;
  float nan_unless_finite = 0;

  __device__ void include(float value) {
    largest = fmaxf(largest, fabsf(value));
    nan_unless_finite = fmaf(value, 0, nan_unless_finite);
  }
  __device__ float scale(float largest_code) const {
    return fmaxf(largest * (1 / largest_code), kMinScale) + nan_unless_finite;
  }
};

// One lane's part of a quantisation block: four values from each half, since a byte of 4-bit codes holds one from each.
// Records are aligned to four bytes only.
struct BlockPart {
  static constexpr int kQuad = 4;
  static constexpr int kHalf = kQuantBlock / 2;
  static constexpr int kLanes = kHalf / kQuad;

  int first = static_cast<int>(threadIdx.x % kLanes) * kQuad;
  Floats<2 * kQuad> values{};

  // Calls body(index in `values`, index in the block) for each pack of N.
  template <int N, typename Body>
  __device__ void for_own(const Body& body) const {
    each<2 * kQuad / N>([&](int pack) { body(pack * N, first + pack * N / kQuad * kHalf + pack * N % kQuad); });
  }

  template <int N, typename T>
  __device__ void read(const T* block) {
    for_own<N>([&](int own, int at) {
      const Floats<N> loaded = load<N>(block + at);
      each<N>([&](int i) { values[own + i] = loaded[i]; });
    });
  }

  template <int N, typename T>
  __device__ void write(T* block) const {
    for_own<N>([&](int own, int at) { store<N>(block + at, [&](int i) { return values[own + i]; }); });
  }

  __device__ void add_decoded(const uint8_t* record, int bits) {
    const float scale = *reinterpret_cast<const float*>(record);
    BlockPart codes;
    if (bits == 8) {
      codes.read<kQuad>(reinterpret_cast<const int8_t*>(record + kScaleBytes));
    } else {
      const auto both = *reinterpret_cast<const Pack<uint8_t, kQuad>*>(record + kScaleBytes + first);
      each<kQuad>([&](int i) {
        codes.values[i] = static_cast<float>((both[i] & 15) - 8);
        codes.values[kQuad + i] = static_cast<float>((both[i] >> 4) - 8);
      });
    }
    each<2 * kQuad>([&](int i) { values[i] = fmaf(codes.values[i], scale, values[i]); });
  }

  __device__ void read_weights(const uint8_t* record, QuantType quant_type) {
    if (quant_type == QuantType::int8) return add_decoded(record, 8);
    const float scale = *reinterpret_cast<const float*>(record);
    const auto* codes = reinterpret_cast<const Pack<uint8_t, kQuad>*>(record + kScaleBytes + first);
    const Pack<uint8_t, kQuad> low = codes[0];
    const Pack<uint8_t, kQuad> high = codes[quant_type == QuantType::fp8 ? kHalf / kQuad : 0];
    each<kQuad>([&](int i) {
      values[i] = scale * (quant_type == QuantType::fp8 ? fp8_value(low[i]) : kNf4LevelsOnDevice[low[i] & 15]);
      values[kQuad + i] =
          scale * (quant_type == QuantType::fp8 ? fp8_value(high[i]) : kNf4LevelsOnDevice[high[i] >> 4]);
    });
  }

  // Quantises into `record`, and leaves the quantisation error in `values`. The whole warp must call this, and a lane
  // with no block passes null.
  __device__ void encode(uint8_t* record, int bits) {
    AbsMax absmax;
    each<2 * kQuad>([&](int i) { absmax.include(values[i]); });
    absmax = {team_reduce(kLanes, absmax.largest, Largest()), team_reduce(kLanes, absmax.nan_unless_finite, Sum())};
    // Every lane must have read the record's old scale before it is overwritten.
    __syncwarp();
    if (record == nullptr) return;
    const float scale = absmax.scale(largest_code(bits));
    if (first == 0) *reinterpret_cast<float*>(record) = scale;
    BlockPart codes;
    each<2 * kQuad>([&](int i) {
      codes.values[i] = IsNaN(scale) ? 0 : rintf(values[i] / scale);
      values[i] = fmaf(-codes.values[i], scale, values[i]);
    });
    if (bits == 8) return codes.write<kQuad>(reinterpret_cast<int8_t*>(record + kScaleBytes));
    store<kQuad>(record + kScaleBytes + first,
                 [&](int i) { return codes.values[i] + 8 + 16 * (codes.values[kQuad + i] + 8); });
  }
};

template <typename T, int N>
__global__ void encode_blocks_kernel(Rows values, int bits, uint8_t* records, uint8_t* residuals) {
  const int64_t block = thread_in_grid() / BlockPart::kLanes;
  const bool inside = block < values.columns / kQuantBlock;
  uint8_t* residual = inside && residuals != nullptr ? residuals + block * record_bytes(kResidualBits) : nullptr;
  BlockPart part;
  if (inside) part.read<N>(values.row<T>(0) + block * kQuantBlock);
  if (residual != nullptr) part.add_decoded(residual, kResidualBits);
  part.encode(inside ? records + block * record_bytes(bits) : nullptr, bits);
  if (residuals != nullptr) part.encode(residual, kResidualBits);
}

template <typename T, int N>
__global__ void decode_blocks_kernel(const uint8_t* records, int bits, Rows values, bool accumulate) {
  const int64_t block = thread_in_grid() / BlockPart::kLanes;
  if (block >= values.columns / kQuantBlock) return;
  BlockPart part;
  if (accumulate) part.read<N>(values.row<T>(0) + block * kQuantBlock);
  part.add_decoded(records + block * record_bytes(bits), bits);
  part.write<N>(values.row<T>(0) + block * kQuantBlock);
}

template <typename T, int N>
__global__ void decode_weights_kernel(const uint8_t* records, QuantType quant_type, Rows values) {
  const int64_t block = thread_in_grid() / BlockPart::kLanes;
  if (block >= values.columns / kQuantBlock) return;
  BlockPart part;
  part.read_weights(records + block * record_bytes(quant_type), quant_type);
  part.write<N>(values.row<T>(0) + block * kQuantBlock);
}

template <typename T, int N>
__global__ void decode_ggml_kernel(const uint8_t* blocks, QuantType quant_type, Rows values) {
  const int64_t run = thread_in_grid();
  if (run >= values.columns / kGgmlRun) return;
  const int64_t block = run / runs_in_block(quant_type);
  const GgmlRun own = run_of_block(quant_type, blocks + block * block_bytes(quant_type),
                                   static_cast<int>(run % runs_in_block(quant_type)));
  each<kGgmlRun / N>([&](int pack) {
    store<N>(values.row<T>(0) + run * kGgmlRun + int64_t{pack} * N, [&](int i) { return own.value(pack * N + i); });
  });
}

inline int64_t blocks_to_code(const Rows& values) {
  return ceil_div(values.columns / kQuantBlock * BlockPart::kLanes, kMaxThreads);
}

inline void encode_blocks(Rows values, int bits, uint8_t* records, uint8_t* residuals) {
  with_packs(values.dtype, std::tie(values), [&]<typename T, int N>() {
    launch(encode_blocks_kernel<T, std::min(N, BlockPart::kQuad)>, blocks_to_code(values), kMaxThreads, values, bits,
           records, residuals);
  });
}

inline void decode_blocks(const uint8_t* records, int bits, Rows values, bool accumulate) {
  with_packs(values.dtype, std::tie(values), [&]<typename T, int N>() {
    launch(decode_blocks_kernel<T, std::min(N, BlockPart::kQuad)>, blocks_to_code(values), kMaxThreads, records, bits,
           values, accumulate);
  });
}

inline void decode_weights(const uint8_t* records, QuantType quant_type, Rows values) {
  with_packs(values.dtype, std::tie(values), [&]<typename T, int N>() {
    if (is_ggml(quant_type))
      return launch(decode_ggml_kernel<T, N>, ceil_div(values.columns / kGgmlRun, kMaxThreads), kMaxThreads, records,
                    quant_type, values);
    launch(decode_weights_kernel<T, std::min(N, BlockPart::kQuad)>, blocks_to_code(values), kMaxThreads, records,
           quant_type, values);
  });
}

}  // namespace braid::kernels::cuda
