#pragma once

#include <type_traits>

#include "backend/kernels/cuda/packs.h"

// Small matrix products within one thread block. Operands are read where they lie, in any type, and converted as they
// pass through shared memory, so they need no padding or alignment.
namespace braid::kernels::cuda {

constexpr int kTileSide = 64;
constexpr int kTileThreads = 128;
constexpr int kTileDepth = 32;
constexpr int kTileStride = kTileDepth + 4;  // gives each lane of a tensor-core load its own bank
constexpr int kStagedFloats = kTileSide * kTileStride;

// Marks a kernel that uses tiles. Without these bounds, nvcc would spill registers to fit more blocks on a
// multiprocessor.
#define BRAID_TILE_BLOCK __launch_bounds__(kTileThreads, 1)

// A matrix with dense rows, each of which may have a factor. It is 0 outside its bounds.
template <typename T, bool kTransposed = false>
struct Operand {
  T* data;
  int stride;
  int rows;  // this and the next are as stored
  int columns;
  const float* factors = nullptr;

  __device__ T& at(int row, int column) const { return data[row * stride + column]; }
  __device__ bool has(int row, int column) const { return row < rows && column < columns; }
  __device__ float value(int row, int column) const {
    if (!has(row, column)) return 0;
    return static_cast<float>(at(row, column)) * (factors != nullptr ? factors[row] : 1);
  }
  __device__ Operand times(const float* row_factors) const { return {data, stride, rows, columns, row_factors}; }
  __device__ Operand<T, !kTransposed> t() const { return {data, stride, rows, columns, factors}; }
};

// Returns the shared memory for one step of a product: 64 rows of its first operand, then 64 columns of its second.
__device__ inline float* staged_operands() {
  __shared__ float staged[2 * kStagedFloats];
  return staged;
}

// Computes what add_tf32_products() does, without tensor cores.
BRAID_IN_BOUNDS __device__ inline void add_fp32_products(const float* a, const float* b, float (&sums)[4]) {
  const int lane = static_cast<int>(threadIdx.x % kWarp);
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const int depth = i / 4;
    sums[i % 4] +=
        a[(lane / 4 + i % 4 / 2 * 8) * kTileStride + depth] * b[(lane % 4 * 2 + i % 2) * kTileStride + depth];
  }
}

// A 64 x 64 part of a result, summed in fp32. Each thread holds 16 columns of two rows, in the layout of the tensor
// cores. Those are used, in TF32, if the activations' type T has 16 bits. All threads of the block must make each call.
template <typename T>
class Tile {
 public:
  __device__ explicit Tile(int first_row = 0, int first_column = 0)
      : first_row_(first_row), first_column_(first_column) {}

  // Adds a b. This begins with a barrier, and no thread reads the operands after any thread has returned.
  template <typename A, bool kTransposedA, typename B, bool kTransposedB>
  __device__ Tile& add(const Operand<A, kTransposedA>& a, const Operand<B, kTransposedB>& b) {
    float* rows = staged_operands();
    float* columns = rows + kStagedFloats;
    const unsigned in_rows = threadIdx.x / kWarp * 16 * kTileStride;
#pragma unroll 1
    for (int done = 0; done < (kTransposedA ? a.rows : a.columns); done += kTileDepth) {
      __syncthreads();
      stage(a, first_row_, done, rows);
      stage(b.t(), first_column_, done, columns);
      __syncthreads();
      multiply(rows + in_rows, columns);
    }
    return *this;
  }

  __device__ Tile& add(const Tile& other) {
    each<8>([&](int part) { each<4>([&](int i) { sums_[part][i] += other.sums_[part][i]; }); });
    return *this;
  }

  // Calls body(row, column, sum) for each of this thread's sums, with its place in the whole result.
  template <typename Body>
  __device__ void for_each(const Body& body) {
    const int row = not_hoisted(row_of(0));
    const int column = not_hoisted(column_of(0, 0));
    each<8>(
        [&](int part) { each<4>([&](int i) { body(row + i / 2 * 8, column + part * 8 + i % 2, sums_[part][i]); }); });
  }

  template <typename To>
  __device__ void store(const Operand<To>& to) {
    for_each([&](int row, int column, float sum) {
      if (to.has(row, column)) to.at(row, column) = static_cast<To>(sum);
    });
  }

  // Adds to `dots` the dot product of each row with that of `other`. One thread makes all the additions for a row.
  template <typename Other>
  __device__ void add_row_dots(const Operand<Other>& other, float* dots) const {
    each<2>([&](int half) {
      const int row = row_of(2 * half);
      float dot = 0;
      each<16>([&](int i) { dot += sums_[i / 2][2 * half + i % 2] * other.value(row, column_of(i / 2, i)); });
      dot = team_reduce(4, dot, Sum());
      if (threadIdx.x % 4 == 0) dots[row] += dot;
    });
  }

 private:
  static constexpr bool kUsesTensorCores = kHasTf32 && !std::is_same_v<T, float>;

  __device__ int row_of(int i) const {
    const int thread = static_cast<int>(threadIdx.x);
    return first_row_ + thread / kWarp * 16 + thread % kWarp / 4 + i / 2 * 8;
  }
  __device__ int column_of(int part, int i) const {
    return first_column_ + part * 8 + static_cast<int>(threadIdx.x) % 4 * 2 + i % 2;
  }

  // Neighbouring threads read neighbouring elements, whichever way the operand is stored.
  template <typename From, bool kTransposed>
  __device__ static void stage(const Operand<From, kTransposed>& from, int first, int done, float* to) {
    constexpr int kInLine = kTransposed ? kTileSide : kTileDepth;
    const int own = static_cast<int>(threadIdx.x) % kInLine;
    // Unrolled in full, the addresses of a kernel's many products would not fit in the registers.
#pragma unroll 4
    for (int line = static_cast<int>(threadIdx.x) / kInLine; line < kTileSide * kTileDepth / kInLine;
         line += kTileThreads / kInLine) {
      const float value = kTransposed ? from.value(done + line, first + own) : from.value(first + line, done + own);
      to[kTransposed ? own * kTileStride + line : line * kTileStride + own] = kUsesTensorCores ? to_tf32(value) : value;
    }
  }

  __device__ void multiply(const float* rows, const float* columns) {
#pragma unroll 1
    for (int done = 0; done < kTileDepth; done += 8) {
      each<8>([&](int part) {
        const int in_columns = 8 * part * kTileStride + done;
        if constexpr (kUsesTensorCores) {
          add_tf32_products(rows + done, columns + in_columns, kTileStride, sums_[part]);
        } else {
          add_fp32_products(rows + done, columns + in_columns, sums_[part]);
        }
      });
    }
  }

  int first_row_;
  int first_column_;
  float sums_[8][4]{};
};

}  // namespace braid::kernels::cuda
