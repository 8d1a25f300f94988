#pragma once

#include <stdexcept>

#include "backend/kernels/cuda/packs.h"

namespace braid::kernels::cuda {

// Each block's sum goes to its own element of `out`.
template <typename T, int N, bool kSquares>
__global__ void sum_kernel(Rows values, float* out) {
  float sum = 0;
  for (int64_t at = thread_in_grid() * N; at < values.columns; at += int64_t{gridDim.x} * blockDim.x * N) {
    const Floats<N> some = load<N>(values.row<T>(0) + at);
    float own = 0;
    each<N>([&](int i) { own += kSquares ? some[i] * some[i] : some[i]; });
    sum += own;
  }
  sum = over_block(sum, Sum());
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
    const Two moments = next_moments(step, gradient[i], {first[i], second[i]});
    first[i] = moments.first;
    second[i] = moments.second;
    return next_weight(step, weights[i], moments);
  });
  if (state.rounded) store_rounded(weights, state.rounded, at);
}

// The first moment's. The second's is this scrambled again.
__device__ inline Words chance_at(const AdamWStep& step, int64_t index) {
  return scrambled(step.dither + static_cast<uint32_t>(index));
}

template <typename T, int N, typename Held>
__global__ void adamw_kernel(AdamWStep step, Rows gradients, AdamWState state) {
  const int64_t at = thread_in_grid() * N;
  if (at >= gradients.columns) return;
  Held* firsts = static_cast<Held*>(state.first.values) + at;
  Held* seconds = static_cast<Held*>(state.second.values) + at;
  Floats<N> first = load<N>(firsts);
  Floats<N> second = load<N>(seconds);
  update_pack<T>(step, gradients, state, at, first, second);
  const auto held = [](Words chance, float moment) {
    return std::is_same_v<Held, float> ? moment : rounded_by(chance, moment, bits_dropped_by(DType::bf16));
  };
  store<N>(firsts, [&](int i) { return held(chance_at(step, at + i), first[i]); });
  store<N>(seconds, [&](int i) { return held(scrambled(chance_at(step, at + i)), second[i]); });
}

// A team of lanes takes a block of codes.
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
  const auto peak_of = [](const Floats<N>& moments) {
    float peak = kLeastPeak;
    each<N>([&](int i) { peak = fmaxf(peak, fabsf(moments[i])); });
    return over_team(kQuantBlock / N, peak, Largest());
  };
  const Two absmax{peak_of(first), peak_of(second)};
  // The old peaks have been read by now.
  __syncwarp();
  if (!inside) return;
  if (at % kQuantBlock == 0) {
    state.first.absmax[block] = absmax.first;
    state.second.absmax[block] = absmax.second;
  }
  store<N>(static_cast<int8_t*>(state.first.values) + at,
           [&](int i) { return moment_code(chance_at(step, at + i), first[i], absmax.first, kFirst); });
  store<N>(static_cast<uint8_t*>(state.second.values) + at, [&](int i) {
    return second_moment_code(scrambled(chance_at(step, at + i)), second[i], absmax.second, kSecond);
  });
}

template <int N>
__global__ void stochastic_round_kernel(const float* values, Rows out) {
  const int64_t at = thread_in_grid() * N;
  if (at < out.columns) store_rounded(load<N>(values + at), out, at);
}

inline int64_t blocks_for(int64_t packs) {
  return ceil_div(packs, kMostThreads);
}

inline void sum_of_squares(Rows values, float* parts, float* out) {
  with_packs(values.dtype, std::tie(values), [&]<typename T, int N>() {
    const int64_t blocks = std::min(blocks_for(values.columns / N), kSquareParts);
    launch(sum_kernel<T, N, true>, blocks, kMostThreads, values, parts);
    launch(sum_kernel<float, 1, false>, 1, kMostThreads, Rows{parts, DType::f32, 1, blocks}, out);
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
    launch(kernel, blocks_for(gradients.columns / N), kMostThreads, step, gradients, state);
  });
}

inline void stochastic_round(const float* values, Rows out) {
  with_packs(out.dtype, std::tie(values, out), [&]<typename, int N>() {
    launch(stochastic_round_kernel<N>, blocks_for(out.columns / N), kMostThreads, values, out);
  });
}

}  // namespace braid::kernels::cuda
