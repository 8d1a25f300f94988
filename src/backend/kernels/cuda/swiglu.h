#pragma once

#include "backend/kernels/cuda/packs.h"

namespace braid::kernels::cuda {

template <typename T, int N>
__global__ void swiglu_kernel(Rows gate_up, const float* routing_weights, Rows out) {
  const float gain = routing_weights != nullptr ? routing_weights[blockIdx.x] : 1;
  const T* gates = gate_up.row<T>(blockIdx.x);
  for_packs<N>(out.columns, [&](int64_t column) {
    const Floats<N> gate = load<N>(gates + column);
    const Floats<N> up = load<N>(gates + out.columns + column);
    store<N>(out.row<T>(blockIdx.x) + column, [&](int i) { return gated(gate[i], up[i]) * gain; });
  });
}

template <typename T, int N>
__global__ void swiglu_backward_kernel(Rows gradient, Rows gate_up, float* routing_weights) {
  const float gain = routing_weights != nullptr ? routing_weights[blockIdx.x] : 1;
  float by_routing_weight = 0;
  T* gates = gate_up.row<T>(blockIdx.x);
  T* ups = gates + gradient.columns;
  for_packs<N>(gradient.columns, [&](int64_t column) {
    const Floats<N> incoming = load<N>(gradient.row<T>(blockIdx.x) + column);
    const Floats<N> gate = load<N>(gates + column);
    const Floats<N> up = load<N>(ups + column);
    Two both[N];
    each<N>([&](int i) { both[i] = gated_gradients(incoming[i], gate[i], up[i]); });
    each<N>([&](int i) { by_routing_weight = MulAdd(both[i].second, up[i], by_routing_weight); });
    store<N>(gates + column, [&](int i) { return both[i].first * gain; });
    store<N>(ups + column, [&](int i) { return both[i].second * gain; });
  });
  if (routing_weights == nullptr) return;
  by_routing_weight = over_block(by_routing_weight, Sum());
  if (threadIdx.x == 0) routing_weights[blockIdx.x] = by_routing_weight;
}

inline void swiglu(Rows gate_up, const float* routing_weights, Rows out) {
  with_packs(out.dtype, std::tie(gate_up, out), [&]<typename T, int N>() {
    launch(swiglu_kernel<T, N>, out.rows, threads_for(out.columns / N), gate_up, routing_weights, out);
  });
}

inline void swiglu_backward(Rows gradient, Rows gate_up, float* routing_weights) {
  with_packs(gradient.dtype, std::tie(gradient, gate_up), [&]<typename T, int N>() {
    launch(swiglu_backward_kernel<T, N>, gradient.rows, threads_for(gradient.columns / N), gradient, gate_up,
           routing_weights);
  });
}

}  // namespace braid::kernels::cuda
