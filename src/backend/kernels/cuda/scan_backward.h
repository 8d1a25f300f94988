#pragma once

#include "backend/kernels/cuda/scan_forward.h"

// Forward saves no states, so backward finds them again. One kernel then takes each state's gradient back through the
// chunks, and another computes the inputs' gradients for all chunks at once.
namespace braid::kernels::cuda {

// Adds the gradient of the state before the chunk.
template <typename T>
__device__ void add_state_gradient(Tile<T>& tile, const ScanChunk<T>& chunk, const Heads& out_gradient) {
  tile.add(chunk.q().times(chunk.query_factors()).t(), chunk.rows_of(out_gradient));
  if (chunk.is_delta()) tile.add(chunk.k().times(chunk.recall_factors()).t(), chunk.residual_gradient());
  add_scaled(tile, chunk.next_state_gradient(), chunk.overall());
}

// This runs once for the branches, and then for the other spans. A prefix's final state gets the sum of its branches'
// gradients.
template <typename T>
__global__ void BRAID_TILE_BLOCK scan_state_gradients_kernel(ScanWave wave, Heads out_gradient, bool of_branches) {
  const StateBlock<T> block{wave};
  if ((wave.span(block.span).prefix >= 0) != of_branches) return;
  const int64_t last = wave.chunks(block.span) - 1;
  block.write_state(block.chunk(block.span, last).next_state_gradient(), [&](Tile<T>& tile) {
    for (int64_t later = block.span + 1; !of_branches && later < wave.spans(); ++later) {
      if (wave.span(later).prefix == block.span) add_state_gradient(tile, block.chunk(later, 0), out_gradient);
    }
  });
  for (int64_t index = last; index >= 0; --index) {
    const ScanChunk<T> chunk = block.chunk(block.span, index);
    Tile<T>(0, block.first_column)
        .add(chunk.k().times(chunk.to_end()), chunk.next_state_gradient())
        .add(chunk.scores().t(), chunk.rows_of(out_gradient))
        .store(chunk.residual_gradient());
    if (chunk.is_delta())
      Tile<T>(0, block.first_column)
          .add(chunk.inverse().t(), chunk.residual_gradient())
          .store(chunk.residual_gradient());
    if (index == 0) return;
    block.write_state(block.chunk(block.span, index - 1).next_state_gradient(),
                      [&](Tile<T>& tile) { add_state_gradient(tile, chunk, out_gradient); });
  }
}

// A chunk's sums, in shared memory. The first three are gradients of logarithms: of `decays`, `from_start` and
// `to_end`.
struct ChunkSums {
  float of_pairs[kChunkTokens][kChunkTokens + 1];
  float of_starts[kChunkTokens];
  float of_ends[kChunkTokens];
  float of_strengths[kChunkTokens];
};

template <typename T>
struct ChunkGradients {
  const ScanChunk<T>& chunk;
  const ScanGradients& gradients;
  ChunkSums& sums;

  // Replaces the scores with the gradient of q k^T.
  __device__ void through_scores() const {
    Tile<T> tile;
    tile.add(chunk.rows_of(gradients.out), chunk.updates().t()).for_each([&](int row, int column, float& sum) {
      sums.of_pairs[row][column] = sum * chunk.scores().value(row, column);
      sum *= chunk.problem.scale * chunk.decays().value(row, column);
    });
    tile.store(chunk.scores());
  }

  // Replaces the inverse with the gradient of k k^T.
  __device__ void through_system() const {
    Tile<T> key_products;
    key_products.add(chunk.k(), chunk.k().t()).store(chunk.inverse());
    Tile<T> tile;
    tile.add(chunk.residual_gradient(), chunk.updates().t()).for_each([&](int row, int column, float& sum) {
      sum = column < row ? -sum * chunk.decays().value(row, column) : 0;
    });
    tile.add_row_dots(chunk.inverse(), sums.of_strengths);
    tile.for_each([&](int row, int column, float& sum) {
      if (row < chunk.tokens) sum *= chunk.strengths()[row];
      sums.of_pairs[row][column] += sum * chunk.inverse().value(row, column);
    });
    tile.store(chunk.inverse());
  }

  __device__ void store_by_value_head(Tile<T>& tile, const Heads& to) const {
    if (to.dtype == DType::f32) return tile.store(chunk.template rows_of<float>(to));
    tile.store(chunk.rows_of(to));
  }

  __device__ void of_queries(int first_column) const {
    Tile<T> tile(0, first_column);
    tile.add(chunk.rows_of(gradients.out).times(chunk.query_factors()), chunk.state().t());
    tile.add_row_dots(chunk.q(), sums.of_starts);
    store_by_value_head(tile.add(chunk.scores(), chunk.k()), gradients.q);
  }

  __device__ void of_keys(int first_column) const {
    Tile<T> tile(0, first_column);
    tile.add(chunk.updates().times(chunk.to_end()), chunk.next_state_gradient().t());
    tile.add_row_dots(chunk.k(), sums.of_ends);
    if (chunk.is_delta()) {
      Tile<T> from_state(0, first_column);
      from_state.add(chunk.residual_gradient().times(chunk.recall_factors()), chunk.state().t());
      from_state.add_row_dots(chunk.k(), sums.of_starts);
      tile.add(from_state).add(chunk.inverse(), chunk.k()).add(chunk.inverse().t(), chunk.k());
    }
    store_by_value_head(tile.add(chunk.scores().t(), chunk.q()), gradients.k);
  }

  __device__ void of_values(int first_column) const {
    Tile<T> tile(0, first_column);
    add_scaled(tile, chunk.residual_gradient(), 1);
    tile.add_row_dots(chunk.errors(), sums.of_strengths);
    tile.for_each([&](int row, int /*column*/, float& sum) { sum *= row < chunk.tokens ? chunk.strengths()[row] : 0; });
    tile.store(chunk.rows_of(gradients.v));
  }

  // A token's log-decay is a term of the pairs that span it, of from_start from that token on, and of to_end before it.
  __device__ void of_gates() const {
    float of_overall = 0;
    for_packs<1>(int64_t{chunk.keys()} * chunk.values(), [&](int64_t i) {
      of_overall = fmaf(chunk.state().data[i], chunk.next_state_gradient().data[i], of_overall);
    });
    of_overall = block_reduce(of_overall, Sum()) * chunk.overall();
    const int own = static_cast<int>(threadIdx.x);
    for (int row = chunk.tokens - 2; own < chunk.tokens && row > own; --row)
      sums.of_pairs[row][own] += sums.of_pairs[row + 1][own];
    __syncthreads();
    if (own >= chunk.tokens) return;
    float sum = of_overall;
    for (int other = 0; other < chunk.tokens; ++other)
      sum += other < own ? sums.of_pairs[own][other] + sums.of_ends[other] : sums.of_starts[other];
    gradients.log_decays.row(chunk.first + own)[chunk.head] = sum;
    gradients.strengths.row(chunk.first + own)[chunk.head] = sums.of_strengths[own];
  }
};

template <typename T>
__global__ void BRAID_TILE_BLOCK scan_gradients_kernel(ScanWave wave, ScanGradients gradients) {
  __shared__ ChunkSums sums;
  const auto chunk = ScanChunk<T>::of_block(wave);
  if (chunk.tokens <= 0) return;
  if (threadIdx.x < kChunkTokens) {
    sums.of_starts[threadIdx.x] = 0;
    sums.of_ends[threadIdx.x] = 0;
    sums.of_strengths[threadIdx.x] = 0;
  }
  const ChunkGradients<T> find{chunk, gradients, sums};
  find.through_scores();
  if (chunk.is_delta()) find.through_system();
  for (int first_column = 0; first_column < chunk.keys(); first_column += kTileSide) {
    find.of_queries(first_column);
    find.of_keys(first_column);
  }
  for (int first_column = 0; first_column < chunk.values(); first_column += kTileSide) find.of_values(first_column);
  find.of_gates();
}

inline void scan_backward(const ScanProblem& problem, const ScanGradients& gradients, std::span<float> workspace) {
  with_type(problem.v.dtype, [&]<typename T>(T) {
    for_each_wave(problem, workspace, true, [&](const ScanWave& wave) {
      find_states<T>(wave);
      const int64_t state_blocks = wave.spans() * wave.heads * wave.value_tiles();
      if (has_branches(problem))
        launch(scan_state_gradients_kernel<T>, state_blocks, kTileThreads, wave, gradients.out, true);
      launch(scan_state_gradients_kernel<T>, state_blocks, kTileThreads, wave, gradients.out, false);
      launch(scan_gradients_kernel<T>, wave.heads * wave.records_of_head, kTileThreads, wave, gradients);
    });
  });
}

}  // namespace braid::kernels::cuda
