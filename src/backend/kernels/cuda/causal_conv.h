#pragma once

#include "backend/kernels/cuda/packs.h"

// The causal depthwise convolution. Each token's output is computed on its own, and finds its neighbours in cache.
namespace braid::kernels::cuda {

__device__ inline int64_t span_of_token(const ConvProblem& problem, int64_t token) {
  return last_where(std::ssize(problem.spans),
                    [&](int64_t span) { return problem.spans_on_device[span].begin <= token; });
}

// N channels of the convolution, from `column` on.
template <typename T, int N>
struct ConvChannels {
  const ConvProblem& problem;
  int64_t column;

  __device__ int earlier() const { return static_cast<int>(problem.taps.rows) - 1; }
  __device__ Floats<N> tap(int index) const { return load<N>(problem.taps.row(index) + column); }

  // A negative index is before the span: in its prefix, in its cached state, or before its sequence.
  __device__ Floats<N> input(const RecurrentSpan& span, int64_t index) const {
    if (index >= 0) return load<N>(problem.x.row<T>(span.begin + index) + column);
    if (span.prefix >= 0) {
      const RecurrentSpan& prefix = problem.spans_on_device[span.prefix];
      if (prefix.tokens + index >= 0) return load<N>(problem.x.row<T>(prefix.begin + prefix.tokens + index) + column);
    }
    Floats<N> values{};
    const float* state = problem.states.row(span.state_from, earlier() + index);
    if (state != nullptr) each<N>([&](int i) { values[i] = state[column + i]; });
    return values;
  }

  __device__ Floats<N> before_activation(const RecurrentSpan& span, int64_t index) const {
    Floats<N> sums = problem.bias != nullptr ? load<N>(problem.bias + column) : Floats<N>{};
    for (int back = earlier(); back >= 0; --back) {
      const Floats<N> weights = tap(earlier() - back);
      const Floats<N> values = input(span, index - back);
      each<N>([&](int i) { sums[i] = fmaf(weights[i], values[i], sums[i]); });
    }
    return sums;
  }

  // Returns the gradient of before_activation().
  __device__ Floats<N> passed(const Rows& gradient, const RecurrentSpan& span, int64_t index) const {
    Floats<N> incoming = load<N>(gradient.row<T>(span.begin + index) + column);
    if (!problem.applies_silu) return incoming;
    const Floats<N> sums = before_activation(span, index);
    each<N>([&](int i) { incoming[i] *= opened(Gate::silu, sums[i]).second; });
    return incoming;
  }

  // Adds to `sums` the gradient of the input at `index`, from those of the span's outputs that it reaches.
  __device__ void add_input_gradient(const Rows& gradient, const RecurrentSpan& span, int64_t index,
                                     Floats<N>& sums) const {
    for (int64_t reached = index < 0 ? 0 : index; reached <= index + earlier() && reached < span.tokens; ++reached) {
      const Floats<N> weights = tap(earlier() - static_cast<int>(reached - index));
      const Floats<N> incoming = passed(gradient, span, reached);
      each<N>([&](int i) { sums[i] = fmaf(weights[i], incoming[i], sums[i]); });
    }
  }
};

template <typename T, int N>
__global__ void causal_conv_kernel(ConvProblem problem, Rows out) {
  const RecurrentSpan span = problem.spans_on_device[span_of_token(problem, blockIdx.x)];
  for_packs<N>(out.columns, [&](int64_t column) {
    const Floats<N> sums = ConvChannels<T, N>{problem, column}.before_activation(span, blockIdx.x - span.begin);
    store<N>(out.row<T>(blockIdx.x) + column,
             [&](int i) { return problem.applies_silu ? opened(Gate::silu, sums[i]).first : sums[i]; });
  });
}

// A state's rows move only toward its start, so it can be updated in place.
template <typename T>
__global__ void conv_states_kernel(ConvProblem problem) {
  const RecurrentSpan span = problem.spans_on_device[blockIdx.x];
  if (span.state_to < 0) return;
  for_packs<1>(problem.x.columns, [&](int64_t column) {
    const ConvChannels<T, 1> channel{problem, column};
    for (int row = 0; row < channel.earlier(); ++row)
      problem.states.row(span.state_to, row)[column] = channel.input(span, span.tokens - channel.earlier() + row)[0];
  });
}

template <typename T, int N>
__global__ void conv_input_gradient_kernel(ConvProblem problem, Rows gradient, Rows x_gradient) {
  const int64_t own = span_of_token(problem, blockIdx.x);
  const RecurrentSpan span = problem.spans_on_device[own];
  const int64_t index = blockIdx.x - span.begin;
  for_packs<N>(gradient.columns, [&](int64_t column) {
    const ConvChannels<T, N> channels{problem, column};
    Floats<N> sums{};
    channels.add_input_gradient(gradient, span, index, sums);
    // A prefix's last inputs also reach the spans that continue it.
    const bool may_be_continued = span.prefix < 0 && index + channels.earlier() >= span.tokens;
    for (int64_t later = own + 1; may_be_continued && later < std::ssize(problem.spans); ++later) {
      if (problem.spans_on_device[later].prefix == own)
        channels.add_input_gradient(gradient, problem.spans_on_device[later], index - span.tokens, sums);
    }
    store<N>(x_gradient.row<T>(blockIdx.x) + column, [&](int i) { return sums[i]; });
  });
}

// A thread sums one channel over one stretch of tokens.
template <typename T>
__global__ void conv_weight_gradient_kernel(ConvProblem problem, Rows gradient, Matrix partials) {
  const int64_t stretch = thread_in_grid() / gradient.columns;
  if (stretch >= partials.rows) return;
  const ConvChannels<T, 1> channel{problem, thread_in_grid() % gradient.columns};
  float of_taps[kMostTaps]{};
  float of_bias = 0;
  const int64_t first = gradient.rows * stretch / partials.rows;
  const int64_t end = gradient.rows * (stretch + 1) / partials.rows;
  const RecurrentSpan* span = problem.spans_on_device + span_of_token(problem, first);
  for (int64_t token = first; token < end; ++token) {
    while (token >= span->begin + span->tokens) ++span;
    const int64_t index = token - span->begin;
    const float passed = channel.passed(gradient, *span, index)[0];
    of_bias += passed;
    each<kMostTaps>([&](int tap) {
      if (tap <= channel.earlier()) of_taps[tap] += passed * channel.input(*span, index - channel.earlier() + tap)[0];
    });
  }
  float* sums = partials.row(stretch) + channel.column;
  each<kMostTaps>([&](int tap) {
    if (tap <= channel.earlier()) sums[tap * gradient.columns] += of_taps[tap];
  });
  sums[problem.taps.rows * gradient.columns] += of_bias;
}

inline void causal_conv(const ConvProblem& problem, Rows out) {
  with_packs(out.dtype, std::tie(problem.x, problem.taps, problem.bias, out), [&]<typename T, int N>() {
    launch(causal_conv_kernel<T, N>, out.rows, threads_for(out.columns / N), problem, out);
    if (problem.states.data != nullptr)
      launch(conv_states_kernel<T>, std::ssize(problem.spans), threads_for(out.columns), problem);
  });
}

inline void causal_conv_backward(const ConvProblem& problem, Rows gradient, Rows x_gradient, Matrix weight_gradients) {
  const auto views = std::tie(problem.x, problem.taps, problem.bias, gradient, x_gradient);
  with_packs(gradient.dtype, views, [&]<typename T, int N>() {
    launch(conv_input_gradient_kernel<T, N>, gradient.rows, threads_for(gradient.columns / N), problem, gradient,
           x_gradient);
    launch(conv_weight_gradient_kernel<T>, ceil_div(weight_gradients.rows * gradient.columns, kMaxThreads), kMaxThreads,
           problem, gradient, weight_gradients);
  });
}

}  // namespace braid::kernels::cuda
