#pragma once

#include <algorithm>
#include <cmath>
#include <tuple>

#include "backend/kernels/cuda/platform.h"
#include "backend/kernels/table.h"
#include "base/arithmetic.h"

// The building blocks of every kernel. A thread handles a pack of N adjacent elements at a time. N is kWide, with
// 16-byte vectorised accesses, where alignment allows, and otherwise 1.
namespace braid::kernels::cuda {

constexpr int kWide = 8;
constexpr int kWarp = 32;
constexpr int kMaxThreads = 256;
constexpr int kLargestBlock = 1024;  // for a kernel that has only a few rows to spread over the GPU

// Scalar versions of the Highway operations that the shared formulas use.
#define BRAID_FORMULA __device__ inline
using Vec = float;
using Words = uint32_t;
// clang-format off
BRAID_FORMULA Vec splat(float value) { return value; }
BRAID_FORMULA Words splat_word(uint32_t word) { return word; }
BRAID_FORMULA Words bits_of(Vec value) { return __float_as_uint(value); }
BRAID_FORMULA Vec from_bits(Words bits) { return __uint_as_float(bits); }
BRAID_FORMULA Vec exp_of_negative(Vec x) { return expf(x); }
BRAID_FORMULA Vec MulAdd(Vec a, Vec b, Vec c) { return fmaf(a, b, c); }
BRAID_FORMULA Vec NegMulAdd(Vec a, Vec b, Vec c) { return fmaf(-a, b, c); }
BRAID_FORMULA Vec Neg(Vec x) { return -x; }
BRAID_FORMULA Vec Abs(Vec x) { return fabsf(x); }
BRAID_FORMULA Vec Sqrt(Vec x) { return sqrtf(x); }
BRAID_FORMULA Vec Floor(Vec x) { return floorf(x); }
BRAID_FORMULA Vec Min(Vec a, Vec b) { return fminf(a, b); }
BRAID_FORMULA Vec Max(Vec a, Vec b) { return fmaxf(a, b); }
BRAID_FORMULA Vec CopySign(Vec size, Vec sign) { return copysignf(size, sign); }
BRAID_FORMULA Vec IfThenElse(bool condition, Vec yes, Vec no) { return condition ? yes : no; }
BRAID_FORMULA bool Lt(Vec a, Vec b) { return a < b; }
BRAID_FORMULA bool Le(Vec a, Vec b) { return a <= b; }
BRAID_FORMULA bool IsNaN(Vec x) { return std::isnan(x); }
BRAID_FORMULA Words And(Words a, Words b) { return a & b; }
BRAID_FORMULA Words Xor(Words a, Words b) { return a ^ b; }
BRAID_FORMULA Words ShiftRightSame(Words words, int places) { return words >> places; }
// clang-format on
#include "backend/kernels/formulas-inl.h"

template <typename T, int N>
struct alignas(std::min<size_t>(N * sizeof(T), 16)) Pack {
  T values[N];

  __device__ T& operator[](int i) { return values[i]; }
  __device__ const T& operator[](int i) const { return values[i]; }
};

template <int N>
using Floats = Pack<float, N>;

// Calls body(i) for each element of a pack, unrolled so that the pack stays in registers.
template <int N, typename Body>
__device__ void each(const Body& body) {
#pragma unroll
  for (int i = 0; i < N; ++i) body(i);
}

template <int N, typename T>
__device__ Floats<N> load(const T* from) {
  const Pack<T, N> stored = *reinterpret_cast<const Pack<T, N>*>(from);
  Floats<N> values{};
  each<N>([&](int i) { values[i] = static_cast<float>(stored[i]); });
  return values;
}

// Stores value(i) for each element, and returns the values after rounding to T.
template <int N, typename T, typename Value>
__device__ Floats<N> store(T* to, const Value& value) {
  Pack<T, N> stored{};
  Floats<N> rounded{};
  each<N>([&](int i) {
    stored[i] = static_cast<T>(value(i));
    rounded[i] = static_cast<float>(stored[i]);
  });
  if constexpr (sizeof(stored) < 16) {
    *reinterpret_cast<Pack<T, N>*>(to) = stored;
  } else {
    constexpr int kAtOnce = 16 / sizeof(T);
    each<N / kAtOnce>([&](int i) { store_16_bytes(to + i * kAtOnce, &stored[i * kAtOnce]); });
  }
  return rounded;
}

// Calls body(column) for this thread's packs of a row that its thread block shares.
template <int N, typename Body>
__device__ void for_packs(int64_t columns, const Body& body) {
  for (int64_t column = int64_t{threadIdx.x} * N; column < columns; column += int64_t{blockDim.x} * N) body(column);
}

__device__ inline int64_t thread_in_grid() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

// Returns the last index below `count` for which holds() is true. It must be true for 0, and then false from some index
// on.
template <typename Holds>
__device__ int64_t last_where(int64_t count, const Holds& holds) {
  int64_t found = 0;
  while (count - found > 1) {
    const int64_t middle = (found + count) / 2;
    if (holds(middle)) {
      found = middle;
    } else {
      count = middle;
    }
  }
  return found;
}

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};
struct Largest {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Reduces across a team: a power of two of adjacent lanes in a warp. The whole warp must call this.
template <typename Combine>
__device__ float team_reduce(int lanes, float value, Combine combine) {
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  return value;
}

// Reduces across the thread block, in a fixed order. Every thread gets the result.
template <typename Combine>
__device__ float block_reduce(float value, Combine combine) {
  __shared__ float of_warps[kLargestBlock / kWarp];
  value = team_reduce(kWarp, value, combine);
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warps[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warps[warp]);
  __syncthreads();
  return value;
}

// The rest runs on the host.

inline bool is_wide(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % 16 == 0;
}
inline bool is_wide(const Rows& rows) {
  return !rows || (is_wide(rows.data) && rows.columns % kWide == 0 && (rows.rows <= 1 || rows.stride % kWide == 0));
}
// RoPE reads a head in halves, so each half must be aligned.
inline bool is_wide(const Heads& heads) {
  return is_wide(heads.data) && heads.size / 2 % kWide == 0 && heads.stride % kWide == 0;
}
inline bool is_wide(const Matrix& matrix) {
  return is_wide(matrix.data) && matrix.stride % kWide == 0;
}

template <typename Body>
void with_type(DType type, const Body& body) {
  if (type == DType::f32) return body(float{});
  if (type == DType::bf16) return body(Bf16{});
  return body(F16{});
}

// Calls body<T, N>() with the element type, and the widest pack that all the views allow.
template <typename Body, typename... Views>
void with_packs(DType type, const std::tuple<Views&...>& views, const Body& body) {
  const bool wide = std::apply([](const auto&... view) { return (is_wide(view) && ...); }, views);
  with_type(type,
            [&]<typename T>(T) { wide ? body.template operator()<T, kWide>() : body.template operator()<T, 1>(); });
}

// Returns the size of a thread block that shares a row: whole warps, among which the packs divide about evenly.
inline int threads_for(int64_t packs) {
  return static_cast<int>(round_up(ceil_div(packs, ceil_div(packs, kMaxThreads)), kWarp));
}

}  // namespace braid::kernels::cuda
