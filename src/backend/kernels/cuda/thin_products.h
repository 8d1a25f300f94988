#pragma once

#include "backend/kernels/cuda/packs.h"
#include "backend/kernels/cuda/thin_tiles.h"

// Several of LoRA's products in one launch. Each streams one large matrix past a small one and is bound by memory, so
// the kernel is a plain tiled GEMM that skips the parts of a tile that lie outside its matrices.
namespace braid::kernels::cuda {

constexpr int kThinThreads = 128;
constexpr int kSquaresAcross = kThinTile / kSquare;
constexpr int kPacksAcross = kThinTile / kWide;
constexpr int kPacksOfThread = kThinTile * kPacksAcross / kThinThreads;

// A factor as it lies in memory. `is_transposed` says that its columns are the rows here.
struct StoredFactor {
  const uint16_t* data;
  int64_t stride;
  int rows;
  int columns;
  bool is_transposed;
};

struct ThinTask {
  StoredFactor a;
  StoredFactor b;
  Rows out;
  bool accumulate;
  float factor;
  int depth;
  ThinTiles tiles;
  int first_block;
  float* partials;     // [splits, rows, columns]
  uint32_t* arrivals;  // for each tile, how many of its splits have finished
};

struct ThinTasks {
  ThinTask all[kMostThinProducts];
  int count;
};

// The strides are padded, so that a square's rows lie in different banks.
union alignas(32) ThinMemory {
  static constexpr int kFactorStride = kThinTile + 8;
  static constexpr int kSumStride = kThinTile + 4;

  uint16_t factors[2][kThinTile * kFactorStride];
  float sums[kThinTile * kSumStride];
};

// Calls body(i, row, column) for each of this thread's packs of a tile.
template <typename Body>
__device__ void for_tile_packs(const Body& body) {
  const int thread = static_cast<int>(threadIdx.x);
  each<kPacksOfThread>(
      [&](int i) { body(i, (i * kThinThreads + thread) / kPacksAcross, thread % kPacksAcross * kWide); });
}

// A thread's part of a factor's tile, which waits in registers while the tile before it is multiplied.
struct FetchedTile {
  using Bits = Pack<uint32_t, 4>;

  __device__ void fetch(const StoredFactor& from, int first_row, int first_column) {
    const int top = from.is_transposed ? first_column : first_row;
    const int left = from.is_transposed ? first_row : first_column;
    for_tile_packs([&](int i, int row, int column) {
      packs[i] = {};
      if (top + row < from.rows && left + column < from.columns)
        packs[i] = *reinterpret_cast<const Bits*>(from.data + (top + row) * from.stride + left + column);
    });
  }

  __device__ void share(uint16_t* to) const {
    for_tile_packs([&](int i, int row, int column) {
      *reinterpret_cast<Bits*>(&to[row * ThinMemory::kFactorStride + column]) = packs[i];
    });
  }

  Bits packs[kPacksOfThread];
};

// The part of the result that a thread block computes.
struct ResultTile {
  // Calls body(i, row, column) for this warp's squares. They lie on a diagonal, so that every warp has one whether the
  // result is a single square wide or a single square high.
  template <typename Body>
  __device__ void for_squares(const Body& body) const {
    each<kSquaresAcross>([&](int i) {
      const int column = (i + static_cast<int>(threadIdx.x) / kWarp) % kSquaresAcross * kSquare;
      if (i * kSquare < rows && column < columns) body(i, i * kSquare, column);
    });
  }

  template <typename Body>
  __device__ void for_packs(const Body& body) const {
    for_tile_packs([&](int, int row, int column) {
      if (row < rows && column < columns) body(row, column);
    });
  }

  int top;
  int left;
  int rows;  // from `top` to the result's end
  int columns;
};

template <typename T, bool kATransposed, bool kBTransposed>
__device__ void add_step(const ThinMemory& memory, const ResultTile& tile, int depth_left,
                         SquareSums (&sums)[kSquaresAcross]) {
  constexpr int kStride = ThinMemory::kFactorStride;
  const T* a = reinterpret_cast<const T*>(memory.factors[0]);
  const T* b = reinterpret_cast<const T*>(memory.factors[1]);
  for (int depth = 0; depth < kThinTile && depth < depth_left; depth += kSquare) {
    tile.for_squares([&](int i, int row, int column) {
      add_square_product<kATransposed, kBTransposed>(
          a + (kATransposed ? depth * kStride + row : row * kStride + depth),
          b + (kBTransposed ? column * kStride + depth : depth * kStride + column), kStride, sums[i]);
    });
  }
}

// Leaves the tile's sums over one split of the depth in `memory.sums`.
template <typename T>
__device__ void sum_split(const ThinTask& task, const ResultTile& tile, int split, ThinMemory& memory) {
  const int begin = split * task.tiles.split_depth;
  const int end = std::min(begin + task.tiles.split_depth, task.depth);
  SquareSums sums[kSquaresAcross];
  FetchedTile a;
  FetchedTile b;
  a.fetch(task.a, tile.top, begin);
  b.fetch(task.b, begin, tile.left);
  for (int depth = begin; depth < end; depth += kThinTile) {
    a.share(memory.factors[0]);
    b.share(memory.factors[1]);
    __syncthreads();
    if (depth + kThinTile < end) {
      a.fetch(task.a, tile.top, depth + kThinTile);
      b.fetch(task.b, depth + kThinTile, tile.left);
    }
    if (task.a.is_transposed) {
      add_step<T, true, false>(memory, tile, end - depth, sums);
    } else if (task.b.is_transposed) {
      add_step<T, false, true>(memory, tile, end - depth, sums);
    } else {
      add_step<T, false, false>(memory, tile, end - depth, sums);
    }
    __syncthreads();
  }
  tile.for_squares([&](int i, int row, int column) {
    store_square(sums[i], &memory.sums[row * ThinMemory::kSumStride + column], ThinMemory::kSumStride);
  });
  __syncthreads();
}

// Returns whether this is the last of `expected` thread blocks to get here. That one sees what the others wrote, and
// resets the counter for the next launch.
__device__ inline bool arrives_last(uint32_t* arrivals, int expected) {
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicInc(arrivals, expected - 1) == static_cast<uint32_t>(expected - 1);
  __syncthreads();
  __threadfence();
  return is_last;
}

template <typename T>
__device__ void write_results(const ThinTask& task, int64_t row, int column, const Floats<kWide>& sums) {
  T* to = task.out.row<T>(row) + column;
  const Floats<kWide> so_far = task.accumulate ? load<kWide>(to) : Floats<kWide>{};
  store<kWide>(to, [&](int i) { return fmaf(sums[i], task.factor, so_far[i]); });
}

template <typename T>
__global__ void __launch_bounds__(kThinThreads, 4) thin_products_kernel(const __grid_constant__ ThinTasks tasks) {
  __shared__ ThinMemory memory;
  const int block = static_cast<int>(blockIdx.x);
  int own = tasks.count - 1;
  while (tasks.all[own].first_block > block) --own;
  const ThinTask& task = tasks.all[own];
  const int index = (block - task.first_block) % task.tiles.count;
  const int split = (block - task.first_block) / task.tiles.count;
  const int top = index / task.tiles.across * kThinTile;
  const int left = index % task.tiles.across * kThinTile;
  const ResultTile tile{top, left, static_cast<int>(task.out.rows) - top, static_cast<int>(task.out.columns) - left};
  sum_split<T>(task, tile, split, memory);

  const auto own_sums = [&](int row, int column) {
    return load<kWide>(&memory.sums[row * ThinMemory::kSumStride + column]);
  };
  const auto write = [&](int row, int column, const Floats<kWide>& sums) {
    if (task.out.dtype == DType::f32) return write_results<float>(task, top + row, left + column, sums);
    write_results<T>(task, top + row, left + column, sums);
  };
  if (task.tiles.splits == 1)
    return tile.for_packs([&](int row, int column) { write(row, column, own_sums(row, column)); });

  // The last block adds all the splits in their order, so the result does not depend on which block that is.
  const auto partial = [&](int of_split, int row, int column) {
    return task.partials + (of_split * task.out.rows + top + row) * task.out.columns + left + column;
  };
  tile.for_packs([&](int row, int column) {
    const Floats<kWide> sums = own_sums(row, column);
    store<kWide>(partial(split, row, column), [&](int i) { return sums[i]; });
  });
  if (!arrives_last(task.arrivals + index, task.tiles.splits)) return;
  tile.for_packs([&](int row, int column) {
    Floats<kWide> sums{};
#pragma unroll 4
    for (int other = 0; other < task.tiles.splits; ++other) {
      const Floats<kWide> part = load<kWide>(partial(other, row, column));
      each<kWide>([&](int i) { sums[i] += part[i]; });
    }
    write(row, column, sums);
  });
}

inline StoredFactor stored_factor(const GemmOperand& factor) {
  const GemmOperand stored = factor.transposed() ? factor.t() : factor;
  return {static_cast<const uint16_t*>(stored.data), stored.row_stride, static_cast<int>(stored.rows),
          static_cast<int>(stored.columns), factor.transposed()};
}

inline void thin_products(std::span<const ThinProduct> products, float* workspace, uint32_t* counters) {
  ThinTasks tasks{};
  int blocks = 0;
  for (const auto& [a, b, out, accumulate, factor] : products) {
    const ThinTiles tiles(a.rows, a.columns, b.columns);
    tasks.all[tasks.count++] = {
        stored_factor(a), stored_factor(b), out,     accumulate, factor, static_cast<int>(a.columns), tiles,
        blocks,           workspace,        counters};
    blocks += tiles.count * tiles.splits;
    workspace += tiles.partial_floats;
    if (tiles.splits > 1) counters += tiles.count;
  }
  launch(products[0].a.dtype == DType::bf16 ? thin_products_kernel<Bf16> : thin_products_kernel<F16>, blocks,
         kThinThreads, tasks);
}

}  // namespace braid::kernels::cuda
