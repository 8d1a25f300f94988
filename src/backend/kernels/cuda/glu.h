#pragma once

#include "backend/kernels/cuda/fp8_rows.h"

namespace braid::kernels::cuda {

template <typename T, int N>
__global__ void glu_kernel(Activation activation, Rows gate_up, const float* routing_weights, Rows out, Fp8Rows copy) {
  const float routing_weight = routing_weights != nullptr ? routing_weights[blockIdx.x] : 1;
  const T* gates = gate_up.row<T>(blockIdx.x);
  for_packs<N>(out.columns, [&](int64_t column) {
    const Floats<N> gate = load<N>(gates + column);
    const Floats<N> up = load<N>(gates + gate_up.columns - out.columns + column);
    store<N>(out.row<T>(blockIdx.x) + column,
             [&](int i) { return gated(activation, gate[i], up[i]) * routing_weight; });
  });
  if (copy) encode_fp8_row<T, N>(out, copy);
}

template <typename T, int N>
__global__ void glu_backward_kernel(Activation activation, Rows gradient, Rows gate_up, float* routing_weights,
                                    Fp8Rows copy) {
  const float routing_weight = routing_weights != nullptr ? routing_weights[blockIdx.x] : 1;
  float routing_weight_gradient = 0;
  T* gates = gate_up.row<T>(blockIdx.x);
  T* ups = gates + gate_up.columns - gradient.columns;
  for_packs<N>(gradient.columns, [&](int64_t column) {
    const Floats<N> incoming = load<N>(gradient.row<T>(blockIdx.x) + column);
    const Floats<N> gate = load<N>(gates + column);
    const Floats<N> up = load<N>(ups + column);
    VecPair both[N];
    each<N>([&](int i) { both[i] = gated_gradients(activation, incoming[i], gate[i], up[i]); });
    each<N>([&](int i) { routing_weight_gradient = MulAdd(both[i].second, up[i], routing_weight_gradient); });
    store<N>(gates + column, [&](int i) { return both[i].first * routing_weight; });
    if (ups != gates) store<N>(ups + column, [&](int i) { return both[i].second * routing_weight; });
  });
  if (copy) encode_fp8_row<T, N>(gate_up, copy);
  if (routing_weights == nullptr) return;
  routing_weight_gradient = block_reduce(routing_weight_gradient, Sum());
  if (threadIdx.x == 0) routing_weights[blockIdx.x] = routing_weight_gradient;
}

template <typename T, int N>
__global__ void gated_product_kernel(Gate gate, Rows gates, Rows x, Rows out) {
  for_packs<N>(out.columns, [&](int64_t column) {
    const Floats<N> logits = load<N>(gates.row<T>(blockIdx.x) + column);
    const Floats<N> values = load<N>(x.row<T>(blockIdx.x) + column);
    store<N>(out.row<T>(blockIdx.x) + column, [&](int i) { return opened(gate, logits[i]).first * values[i]; });
  });
}

template <typename T, int N>
__global__ void gated_product_backward_kernel(Gate gate, Rows gradient, Rows gates, Rows x, Rows gates_gradient,
                                              Rows x_gradient) {
  for_packs<N>(x.columns, [&](int64_t column) {
    const Floats<N> incoming = load<N>(gradient.row<T>(blockIdx.x) + column);
    const Floats<N> logits = load<N>(gates.row<T>(blockIdx.x) + column);
    const Floats<N> values = load<N>(x.row<T>(blockIdx.x) + column);
    VecPair factors[N];
    each<N>([&](int i) { factors[i] = opened(gate, logits[i]); });
    store<N>(gates_gradient.row<T>(blockIdx.x) + column,
             [&](int i) { return incoming[i] * factors[i].second * values[i]; });
    store<N>(x_gradient.row<T>(blockIdx.x) + column, [&](int i) { return incoming[i] * factors[i].first; });
  });
}

inline void glu_to_fp8(Activation activation, Rows gate_up, const float* routing_weights, Rows out, Fp8Rows copy) {
  with_packs(out.dtype, std::tie(gate_up, out), [&]<typename T, int N>() {
    launch(glu_kernel<T, N>, out.rows, threads_for(out.columns / N), activation, gate_up, routing_weights, out, copy);
  });
}

inline void glu(Activation activation, Rows gate_up, const float* routing_weights, Rows out) {
  glu_to_fp8(activation, gate_up, routing_weights, out, {});
}

inline void glu_backward_to_fp8(Activation activation, Rows gradient, Rows gate_up, float* routing_weights,
                                Fp8Rows copy) {
  with_packs(gradient.dtype, std::tie(gradient, gate_up), [&]<typename T, int N>() {
    launch(glu_backward_kernel<T, N>, gradient.rows, threads_for(gradient.columns / N), activation, gradient, gate_up,
           routing_weights, copy);
  });
}

inline void glu_backward(Activation activation, Rows gradient, Rows gate_up, float* routing_weights) {
  glu_backward_to_fp8(activation, gradient, gate_up, routing_weights, {});
}

inline void gated_product(Gate gate, Rows gates, Rows x, Rows out) {
  with_packs(out.dtype, std::tie(gates, x, out), [&]<typename T, int N>() {
    launch(gated_product_kernel<T, N>, out.rows, threads_for(out.columns / N), gate, gates, x, out);
  });
}

inline void gated_product_backward(Gate gate, Rows gradient, Rows gates, Rows x, Rows gates_gradient, Rows x_gradient) {
  with_packs(x.dtype, std::tie(gradient, gates, x, gates_gradient, x_gradient), [&]<typename T, int N>() {
    launch(gated_product_backward_kernel<T, N>, x.rows, threads_for(x.columns / N), gate, gradient, gates, x,
           gates_gradient, x_gradient);
  });
}

}  // namespace braid::kernels::cuda
