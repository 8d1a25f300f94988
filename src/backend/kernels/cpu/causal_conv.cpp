// The causal depthwise convolution. A task takes one strip of channels through all the tokens in order, and keeps the
// latest inputs in a ring, so it reads each input once and needs no padded copy.

#include <hwy/cache_control.h>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"
#include "base/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/causal_conv.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

constexpr int64_t kStripChannels = 256;

// Holds a strip's values at `taps` consecutive positions of a span. Positions count from taps - 1 before its start.
class Ring {
 public:
  explicit Ring(int64_t taps) : taps_(taps) {}

  float* at(int64_t position) { return rows_[position % taps_]; }
  void clear(int64_t position) { std::fill_n(at(position), kStripChannels, 0.F); }

  // Returns the rows that the taps multiply for the span's token `index`.
  std::array<float*, kMostTaps> window(int64_t index) {
    std::array<float*, kMostTaps> rows{};
    for (int64_t tap = 0; tap < taps_; ++tap) rows[tap] = at(index + tap);
    return rows;
  }

 private:
  int64_t taps_;
  HWY_ALIGN float rows_[kMostTaps][kStripChannels];
};

template <typename T>
struct Strip {
  const ConvProblem& problem;
  int64_t first;  // channel
  int64_t width = std::min(kStripChannels, problem.x.columns - first);
  int64_t taps = problem.taps.rows;
  Ring inputs{taps};

  // Returns the token that is at this position of the span, or -1 if that is before its sequence's first.
  int64_t token_at(const RecurrentSpan& span, int64_t position) const {
    const int64_t index = position - (taps - 1);
    if (index >= 0) return span.begin + index;
    if (span.prefix < 0) return -1;
    const RecurrentSpan& prefix = problem.spans[span.prefix];
    return prefix.tokens + index < 0 ? -1 : prefix.begin + prefix.tokens + index;
  }

  // A strip's rows are too far apart for the CPU to predict.
  HWY_INLINE void prefetch_after(const Rows& rows, int64_t token) const {
    constexpr int64_t kTokensAhead = 2;
    const T* ahead = rows.row<T>(std::min(token + kTokensAhead, rows.rows - 1)) + first;
    for (int64_t i = 0; i < width; i += 64 / sizeof(T)) hwy::Prefetch(ahead + i);
  }

  HWY_INLINE void load(const RecurrentSpan& span, int64_t position) {
    if (const int64_t token = token_at(span, position); token >= 0) {
      convert(problem.x.row<T>(token) + first, width, inputs.at(position));
    } else if (span.state_from >= 0) {
      convert(problem.states.row(span.state_from, position) + first, width, inputs.at(position));
    } else {
      inputs.clear(position);
    }
  }

  template <typename Lanes>
  HWY_INLINE Vec before_activation(const std::array<float*, kMostTaps>& window, int64_t i, Lanes lanes) const {
    Vec sum = problem.bias != nullptr ? lanes.load(problem.bias + first + i) : splat(0);
    for (int64_t tap = 0; tap < taps; ++tap)
      sum = hn::MulAdd(lanes.load(problem.taps.row(tap) + first + i), lanes.load(window[tap] + i), sum);
    return sum;
  }

  void forward(const RecurrentSpan& span, Rows out) {
    for (int64_t position = 0; position < taps - 1; ++position) load(span, position);
    for (int64_t index = 0; index < span.tokens; ++index) {
      load(span, index + taps - 1);
      for (const Rows& rows : {problem.x, out}) prefetch_after(rows, span.begin + index);
      const auto window = inputs.window(index);
      T* outputs = out.row<T>(span.begin + index) + first;
      for_lanes(width, [&](int64_t i, auto lanes) HWY_ATTR {
        const Vec sum = before_activation(window, i, lanes);
        lanes.store(problem.applies_silu ? opened(Gate::silu, sum).first : sum, outputs + i);
      });
    }
    for (int64_t row = 0; span.state_to >= 0 && row < taps - 1; ++row)
      convert(inputs.at(span.tokens + row), width, problem.states.row(span.state_to, row) + first);
  }

  // Stores an input's finished gradient. A prefix's own gradient is there already, since its span comes first.
  HWY_INLINE void store_gradient(const RecurrentSpan& span, int64_t position, const float* sums,
                                 Rows x_gradient) const {
    const int64_t token = token_at(span, position);
    if (token < 0) return;
    T* target = x_gradient.row<T>(token) + first;
    const bool is_in_prefix = position < taps - 1;
    for_lanes(width, [&](int64_t i, auto lanes) HWY_ATTR {
      lanes.store(is_in_prefix ? lanes.load(sums + i) + lanes.load(target + i) : lanes.load(sums + i), target + i);
    });
  }

  void backward(const RecurrentSpan& span, Rows gradient, Rows x_gradient, Matrix weight_gradients) {
    Ring gradients(taps);
    for (int64_t position = 0; position < taps - 1; ++position) {
      load(span, position);
      gradients.clear(position);
    }
    for (int64_t index = 0; index < span.tokens; ++index) {
      load(span, index + taps - 1);
      gradients.clear(index + taps - 1);
      for (const Rows& rows : {problem.x, gradient, x_gradient}) prefetch_after(rows, span.begin + index);
      const auto window = inputs.window(index);
      const auto window_gradients = gradients.window(index);
      const T* out_gradients = gradient.row<T>(span.begin + index) + first;
      for_lanes(width, [&](int64_t i, auto lanes) HWY_ATTR {
        Vec passed = lanes.load(out_gradients + i);
        if (problem.applies_silu) passed = passed * opened(Gate::silu, before_activation(window, i, lanes)).second;
        const auto add_product = [&](Vec factor, float* sums) HWY_ATTR {
          lanes.store(hn::MulAdd(passed, factor, lanes.load(sums + i)), sums + i);
        };
        for (int64_t tap = 0; tap < taps; ++tap)
          add_product(lanes.load(problem.taps.row(tap) + first + i), window_gradients[tap]);
        if (!weight_gradients) return;
        for (int64_t tap = 0; tap < taps; ++tap)
          add_product(lanes.load(window[tap] + i), weight_gradients.row(tap) + first);
        add_product(splat(1), weight_gradients.row(taps) + first);
      });
      store_gradient(span, index, gradients.at(index), x_gradient);
    }
    for (int64_t position = span.tokens; position < span.tokens + taps - 1; ++position)
      store_gradient(span, position, gradients.at(position), x_gradient);
  }
};

void conv_strip(const ConvProblem& problem, int64_t index, Rows out) {
  with_type(out.dtype, [&]<typename T>(T) HWY_ATTR {
    Strip<T> strip{problem, index * kStripChannels};
    for (const RecurrentSpan& span : problem.spans) strip.forward(span, out);
  });
}

void conv_strip_backward(const ConvProblem& problem, int64_t index, Rows gradient, Rows x_gradient,
                         Matrix weight_gradients) {
  with_type(gradient.dtype, [&]<typename T>(T) HWY_ATTR {
    Strip<T> strip{problem, index * kStripChannels};
    for (const RecurrentSpan& span : problem.spans) strip.backward(span, gradient, x_gradient, weight_gradients);
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(conv_strip);
HWY_EXPORT(conv_strip_backward);

void causal_conv(const ConvProblem& problem, Rows out) {
  parallel_tasks(ceil_div(out.columns, HWY_NAMESPACE::kStripChannels),
                 [&](int, int64_t strip) { HWY_DYNAMIC_DISPATCH(conv_strip)(problem, strip, out); });
}

void causal_conv_backward(const ConvProblem& problem, Rows gradient, Rows x_gradient, Matrix partial_sums) {
  // Tasks have their own channels, so they all use the first partial sum.
  const Matrix weight_gradients{partial_sums.data, problem.taps.rows + 1, gradient.columns, gradient.columns};
  parallel_tasks(ceil_div(gradient.columns, HWY_NAMESPACE::kStripChannels), [&](int, int64_t strip) {
    HWY_DYNAMIC_DISPATCH(conv_strip_backward)(problem, strip, gradient, x_gradient, weight_gradients);
  });
}

}  // namespace braid::kernels::cpu
#endif
