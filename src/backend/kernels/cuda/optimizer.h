#pragma once

#include <stdexcept>

#include "backend/kernels/cuda/packs.h"

namespace braid::kernels::cuda {

// Each block's sum goes to its own element of `out`.
template <typename T, int N, bool kSquares>
__global__ void sum_kernel(Rows values, float* out) {
  float sum = 0;
  for (int64_t at = thread_in_grid() * N; at < values.columns; at += int64_t{gridDim.x} * blockDim.x * N) {
    const Floats<N> pack = load<N>(values.row<T>(0) + at);
    float pack_sum = 0;
    each<N>([&](int i) { pack_sum += kSquares ? pack[i] * pack[i] : pack[i]; });
    sum += pack_sum;
  }
  sum = block_reduce(sum, Sum());
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

template <int N>
__device__ void store_rounded(const Floats<N>& weights, const Rows& out, int64_t at) {
  const int dropped = bits_dropped_by(out.dtype);
  const auto rounded = [&](int i) { return rounded_weight(weights[i], dropped); };
  if (out.dtype == DType::bf16) {
    store<N>(out.row<Bf16>(0) + at, rounded);
  } else {
    store<N>(out.row<F16>(0) + at, rounded);
  }
}

// Updates a pack of weights, and replaces the moments with their next values.
template <typename T, int N>
__device__ void update_pack(const AdamWStep& step, const Rows& gradients, const AdamWState& state, int64_t at,
                            Floats<N>& first, Floats<N>& second) {
  const Floats<N> gradient = load<N>(gradients.row<T>(0) + at);
  Floats<N> weights = load<N>(state.weights + at);
  weights = store<N>(state.weights + at, [&](int i) {
    const VecPair moments = next_moments(step, gradient[i], {first[i], second[i]});
    first[i] = moments.first;
    second[i] = moments.second;
    return next_weight(step, weights[i], moments);
  });
  if (state.rounded) store_rounded(weights, state.rounded, at);
}

// Returns the random bits for rounding the first moment. The second moment's are these hashed again.
__device__ inline Words random_bits_at(const AdamWStep& step, int64_t index) {
  return hash_bits(step.dither + static_cast<uint32_t>(index));
}

template <typename T, int N, typename Stored>
__global__ void adamw_kernel(AdamWStep step, Rows gradients, AdamWState state) {
  const int64_t at = thread_in_grid() * N;
  if (at >= gradients.columns) return;
  Stored* firsts = static_cast<Stored*>(state.first.values) + at;
  Stored* seconds = static_cast<Stored*>(state.second.values) + at;
  Floats<N> first = load<N>(firsts);
  Floats<N> second = load<N>(seconds);
  update_pack<T>(step, gradients, state, at, first, second);
  const auto to_stored = [](Words random_bits, float moment) {
    return std::is_same_v<Stored, float> ? moment
                                         : round_stochastically(random_bits, moment, bits_dropped_by(DType::bf16));
  };
  store<N>(firsts, [&](int i) { return to_stored(random_bits_at(step, at + i), first[i]); });
  store<N>(seconds, [&](int i) { return to_stored(hash_bits(random_bits_at(step, at + i)), second[i]); });
}

// AdamW with 8-bit moments. A team of lanes handles one quantisation block.
template <typename T>
__global__ void quantized_adamw_kernel(AdamWStep step, Rows gradients, AdamWState state) {
  constexpr int N = kWide;
  constexpr MomentCode kFirst = kFirstMomentCode;
  constexpr MomentCode kSecond = kSecondMomentCode;
  const int64_t at = thread_in_grid() * N;
  const int64_t block = at / kQuantBlock;
  const bool inside = at < gradients.columns;
  Floats<N> first{};
  Floats<N> second{};
  if (inside) {
    first = load<N>(static_cast<int8_t*>(state.first.values) + at);
    second = load<N>(static_cast<uint8_t*>(state.second.values) + at);
    each<N>([&](int i) {
      first[i] = decoded_moment(first[i], state.first.absmax[block], kFirst);
      second[i] = decoded_moment(second[i], state.second.absmax[block], kSecond);
    });
    update_pack<T>(step, gradients, state, at, first, second);
  }
  const auto absmax_of = [](const Floats<N>& moments) {
    float largest = kMinAbsmax;
    each<N>([&](int i) { largest = fmaxf(largest, fabsf(moments[i])); });
    return team_reduce(kQuantBlock / N, largest, Largest());
  };
  const VecPair absmax{absmax_of(first), absmax_of(second)};
  // Every lane must have read the old absmax before it is overwritten.
  __syncwarp();
  if (!inside) return;
  if (at % kQuantBlock == 0) {
    state.first.absmax[block] = absmax.first;
    state.second.absmax[block] = absmax.second;
  }
  store<N>(static_cast<int8_t*>(state.first.values) + at,
           [&](int i) { return moment_code(random_bits_at(step, at + i), first[i], absmax.first, kFirst); });
  store<N>(static_cast<uint8_t*>(state.second.values) + at, [&](int i) {
    return second_moment_code(hash_bits(random_bits_at(step, at + i)), second[i], absmax.second, kSecond);
  });
}

template <int N>
__global__ void stochastic_round_kernel(const float* values, Rows out) {
  const int64_t at = thread_in_grid() * N;
  if (at < out.columns) store_rounded(load<N>(values + at), out, at);
}

inline int64_t blocks_for(int64_t packs) {
  return ceil_div(packs, kMaxThreads);
}

inline void sum_of_squares(Rows values, float* parts, float* out) {
  with_packs(values.dtype, std::tie(values), [&]<typename T, int N>() {
    const int64_t blocks = std::min(blocks_for(values.columns / N), kSquareParts);
    launch(sum_kernel<T, N, true>, blocks, kMaxThreads, values, parts);
    launch(sum_kernel<float, 1, false>, 1, kMaxThreads, Rows{parts, DType::f32, 1, blocks}, out);
  });
}

inline void adamw(const AdamWStep& step, Rows gradients, const AdamWState& state) {
  const auto views = std::tie(gradients, state.weights, state.first.values, state.second.values, state.rounded);
  with_packs(gradients.dtype, views, [&]<typename T, int N>() {
    auto* kernel = state.type == MomentType::f32 ? adamw_kernel<T, N, float> : adamw_kernel<T, N, Bf16>;
    if (state.type == MomentType::int8) {
      if (N != kWide) throw std::logic_error("internal error: 8-bit moments are not in whole, aligned blocks");
      kernel = quantized_adamw_kernel<T>;
    }
    launch(kernel, blocks_for(gradients.columns / N), kMaxThreads, step, gradients, state);
  });
}

inline void stochastic_round(const float* values, Rows out) {
  with_packs(out.dtype, std::tie(values, out), [&]<typename, int N>() {
    launch(stochastic_round_kernel<N>, blocks_for(out.columns / N), kMaxThreads, values, out);
  });
}

}  // namespace braid::kernels::cuda
