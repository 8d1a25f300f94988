#pragma once

#include "backend/kernels/cuda/packs.h"

namespace braid::kernels::cuda {

template <typename T, int N>
__global__ void glu_kernel(Activation activation, Rows gate_up, const float* routing_weights, Rows out) {
  const float routing_weight = routing_weights != nullptr ? routing_weights[blockIdx.x] : 1;
  const T* gates = gate_up.row<T>(blockIdx.x);
  for_packs<N>(out.columns, [&](int64_t column) {
    const Floats<N> gate = load<N>(gates + column);
    const Floats<N> up = load<N>(gates + out.columns + column);
    store<N>(out.row<T>(blockIdx.x) + column,
             [&](int i) { return gated(activation, gate[i], up[i]) * routing_weight; });
  });
}

template <typename T, int N>
__global__ void glu_backward_kernel(Activation activation, Rows gradient, Rows gate_up, float* routing_weights) {
  const float routing_weight = routing_weights != nullptr ? routing_weights[blockIdx.x] : 1;
  float routing_weight_gradient = 0;
  T* gates = gate_up.row<T>(blockIdx.x);
  T* ups = gates + gradient.columns;
  for_packs<N>(gradient.columns, [&](int64_t column) {
    const Floats<N> incoming = load<N>(gradient.row<T>(blockIdx.x) + column);
    const Floats<N> gate = load<N>(gates + column);
    const Floats<N> up = load<N>(ups + column);
    VecPair both[N];
    each<N>([&](int i) { both[i] = gated_gradients(activation, incoming[i], gate[i], up[i]); });
    each<N>([&](int i) { routing_weight_gradient = MulAdd(both[i].second, up[i], routing_weight_gradient); });
    store<N>(gates + column, [&](int i) { return both[i].first * routing_weight; });
    store<N>(ups + column, [&](int i) { return both[i].second * routing_weight; });
  });
  if (routing_weights == nullptr) return;
  routing_weight_gradient = block_reduce(routing_weight_gradient, Sum());
  if (threadIdx.x == 0) routing_weights[blockIdx.x] = routing_weight_gradient;
}

inline void glu(Activation activation, Rows gate_up, const float* routing_weights, Rows out) {
  with_packs(out.dtype, std::tie(gate_up, out), [&]<typename T, int N>() {
    launch(glu_kernel<T, N>, out.rows, threads_for(out.columns / N), activation, gate_up, routing_weights, out);
  });
}

inline void glu_backward(Activation activation, Rows gradient, Rows gate_up, float* routing_weights) {
  with_packs(gradient.dtype, std::tie(gradient, gate_up), [&]<typename T, int N>() {
    launch(glu_backward_kernel<T, N>, gradient.rows, threads_for(gradient.columns / N), activation, gradient, gate_up,
           routing_weights);
  });
}

}  // namespace braid::kernels::cuda
