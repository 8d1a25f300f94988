#include <cmath>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/norm.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

template <typename T>
HWY_INLINE float inverse_rms(const T* x, int64_t size, float epsilon) {
  return 1 / std::sqrt(dot(x, x, size) / size + epsilon);
}

template <typename T, typename Lanes>
HWY_INLINE Vec load_weights(NormWeight weight, int64_t first, Lanes lanes) {
  return lanes.load(weight.values.row<T>(0) + first) + splat(weight.offset);
}

template <typename T>
HWY_INLINE void normalise(const T* x, int64_t size, NormWeight weight, T* out) {
  const Vec scale = splat(inverse_rms(x, size, weight.epsilon));
  for_lanes(size, [&](int64_t i, auto lanes) HWY_ATTR {
    lanes.store(normalised(lanes.load(x + i), scale, load_weights<T>(weight, i, lanes)), out + i);
  });
}

// Recomputes the inverse RMS: the row is in L1 anyway, and so forward has to save nothing but x.
template <typename T>
HWY_INLINE void normalise_backward(T* gradient, const T* x, int64_t size, NormWeight weight, const T* residual,
                                   float* weight_gradient) {
  const Vec scale = splat(inverse_rms(x, size, weight.epsilon));
  Vec dot_with_x = splat(0);
  for_lanes(size, [&](int64_t i, auto lanes) HWY_ATTR {
    const Vec product = lanes.load(gradient + i) * (lanes.load(x + i) * scale);
    dot_with_x = hn::MulAdd(product, load_weights<T>(weight, i, lanes), dot_with_x);
    if (weight_gradient != nullptr) lanes.store(lanes.load(weight_gradient + i) + product, weight_gradient + i);
  });
  const Vec correction = splat(hn::ReduceSum(kFloats, dot_with_x) / size) * scale;
  for_lanes(size, [&](int64_t i, auto lanes) HWY_ATTR {
    const Vec own = norm_gradient(lanes.load(gradient + i), lanes.load(x + i), scale, load_weights<T>(weight, i, lanes),
                                  correction);
    lanes.store(residual != nullptr ? own + lanes.load(residual + i) : own, gradient + i);
  });
}

// `direction` is 1, or -1 to rotate back.
template <typename T>
HWY_INLINE void rotate(const T* x, int64_t size, const float* cos_sin, float direction, T* out) {
  const int64_t half = size / 2;
  for_lanes(half, [&](int64_t i, auto lanes) HWY_ATTR {
    const VecPair pair = rotated({lanes.load(x + i), lanes.load(x + half + i)}, lanes.load(cos_sin + i),
                                 lanes.load(cos_sin + half + i) * splat(direction));
    lanes.store(pair.first, out + i);
    lanes.store(pair.second, out + half + i);
  });
}

void norm_rows(Rows x, Rows branch, NormWeight weight, Rows out, int64_t begin, int64_t end) {
  with_type(x.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const T* input = x.row<T>(row);
      if (branch) {
        T* sum = branch.row<T>(row);
        for_lanes(x.columns, [&](int64_t i, auto lanes)
                                 HWY_ATTR { lanes.store(lanes.load(sum + i) + lanes.load(input + i), sum + i); });
        input = sum;
      }
      normalise(input, x.columns, weight, out.row<T>(row));
    }
  });
}

void norm_backward_rows(Rows gradient, Rows x, NormWeight weight, Rows residual, float* partial, int64_t begin,
                        int64_t end) {
  with_type(x.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      normalise_backward<T>(gradient.row<T>(row), x.row<T>(row), x.columns, weight,
                            residual ? residual.row<T>(row) : nullptr, partial);
    }
  });
}

void rope_rows(Heads x, HeadNorms norms, Matrix cos_sin, Heads out, int64_t begin, int64_t end) {
  with_type(x.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t token = begin; token < end; ++token) {
      for (int64_t head = 0; head < x.heads; ++head) {
        const T* input = x.at<T>(token, head);
        T* output = out.at<T>(token, head);
        if (norms) {
          normalise(input, x.size, norms.of(head), output);
          input = output;
        }
        rotate(input, cos_sin.columns, cos_sin.row(token), 1, output);
      }
    }
  });
}

void rope_backward_rows(Heads gradient, Heads x, HeadNorms norms, Matrix cos_sin, float* partial, int64_t begin,
                        int64_t end) {
  with_type(gradient.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t token = begin; token < end; ++token) {
      for (int64_t head = 0; head < gradient.heads; ++head) {
        T* values = gradient.at<T>(token, head);
        rotate(values, cos_sin.columns, cos_sin.row(token), -1, values);
        if (!norms) continue;
        normalise_backward<T>(values, x.at<T>(token, head), x.size, norms.of(head), nullptr,
                              norms.partial_of(head, partial));
      }
    }
  });
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(norm_rows);
HWY_EXPORT(norm_backward_rows);
HWY_EXPORT(rope_rows);
HWY_EXPORT(rope_backward_rows);

void rms_norm(Rows x, Rows branch, NormWeight weight, Rows out) {
  parallel_ranges(x.rows, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(norm_rows)(x, branch, weight, out, begin, end);
  });
}

void rms_norm_backward(Rows gradient, Rows x, NormWeight weight, Rows residual, Matrix partials) {
  parallel_ranges(x.rows, [&](int part, int64_t begin, int64_t end) {
    float* partial = partials ? partials.row(part) : nullptr;
    HWY_DYNAMIC_DISPATCH(norm_backward_rows)(gradient, x, weight, residual, partial, begin, end);
  });
}

void rope(Heads x, HeadNorms norms, Matrix cos_sin, Heads out) {
  parallel_ranges(x.tokens, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(rope_rows)(x, norms, cos_sin, out, begin, end);
  });
}

void rope_backward(Heads gradient, Heads x, HeadNorms norms, Matrix cos_sin, Matrix partials) {
  parallel_ranges(gradient.tokens, [&](int part, int64_t begin, int64_t end) {
    float* partial = partials ? partials.row(part) : nullptr;
    HWY_DYNAMIC_DISPATCH(rope_backward_rows)(gradient, x, norms, cos_sin, partial, begin, end);
  });
}

}  // namespace braid::kernels::cpu
#endif
