#pragma once

#include "backend/kernels/cuda/scan_chunk.h"

// The chunked scan. One kernel computes what needs no state, for all chunks at once. A second takes each span's state
// through its chunks, which is the only sequential part. A third computes all the outputs.
namespace braid::kernels::cuda {

// Each log-decay is summed from its own start. The difference of two running sums would lose the small ones that follow
// a large one.
template <typename T>
__device__ void find_decays(const ScanChunk<T>& chunk) {
  __shared__ float log_decays[kChunkTokens];
  const int own = static_cast<int>(threadIdx.x % kChunkTokens);
  const bool has_column = threadIdx.x < kChunkTokens;
  if (has_column && own < chunk.tokens) log_decays[own] = chunk.problem.log_decays.row(chunk.first + own)[chunk.head];
  __syncthreads();
  if (own >= chunk.tokens) return;
  float sum = 0;
  if (has_column) {
    for (int row = 0; row < chunk.tokens; ++row) {
      if (row > own) sum += log_decays[row];
      chunk.decays().at(row, own) = row >= own ? expf(sum) : 0;
    }
    chunk.to_end()[own] = expf(sum);
    return;
  }
  for (int row = 0; row <= own; ++row) sum += log_decays[row];
  const float strength = chunk.problem.strengths.row(chunk.first + own)[chunk.head];
  chunk.strengths()[own] = strength;
  chunk.from_start()[own] = expf(sum);
  chunk.query_factors()[own] = expf(sum) * chunk.problem.scale;
  chunk.recall_factors()[own] = -expf(sum) * strength;
}

// Inverts I + A by forward substitution, with a thread for each column. A is below the diagonal of `square`, and a
// column's result goes above it, in the row of that number.
template <typename T>
__device__ void invert_system(const ScanChunk<T>& chunk) {
  __shared__ float square[kChunkTokens][kChunkTokens + 1];
  const Operand<float> system = chunk.decays().times(chunk.strengths());
  Tile<T>().add(chunk.k(), chunk.k().t()).for_each([&](int row, int column, float product) {
    if (column < row) square[row][column] = product * system.value(row, column);
  });
  __syncthreads();
  const int own = static_cast<int>(threadIdx.x);
  if (own >= chunk.tokens) return;
  for (int row = 0; row < chunk.tokens; ++row) {
    float value = row == own ? 1 : 0;
    for (int earlier = own; earlier < row; ++earlier) value = fmaf(-square[row][earlier], square[own][earlier], value);
    if (row >= own) square[own][row] = value;
    chunk.inverse().at(row, own) = value;
  }
}

template <typename T>
__global__ void BRAID_TILE_BLOCK scan_prepare_kernel(ScanWave wave) {
  const auto chunk = ScanChunk<T>::of_block(wave);
  if (chunk.tokens <= 0) return;
  find_decays(chunk);
  Tile<T> scores;
  scores.add(chunk.q(), chunk.k().t());
  scores.for_each(
      [&](int row, int column, float& sum) { sum *= wave.problem.scale * chunk.decays().value(row, column); });
  scores.store(chunk.scores());
  if (chunk.is_delta()) invert_system(chunk);
}

// Computes u from the state before the chunk.
template <typename T>
__device__ void find_updates(const ScanChunk<T>& chunk, int first_column) {
  Tile<T> errors(0, first_column);
  if (chunk.is_delta()) errors.add(chunk.k().times(chunk.from_start()), chunk.state());
  errors.for_each([&](int row, int column, float& sum) { sum = chunk.v().value(row, column) - sum; });
  errors.store(chunk.errors());
  const Operand<float> residuals = chunk.errors().times(chunk.strengths());
  Tile<T> updates(0, first_column);
  if (chunk.is_delta()) {
    updates.add(chunk.inverse(), residuals);
  } else {
    add_scaled(updates, residuals, 1);
  }
  updates.store(chunk.updates());
}

// Writes the state after the chunk.
template <typename T>
__device__ void advance_state(const StateBlock<T>& block, const ScanChunk<T>& chunk, const Operand<float>& to) {
  block.write_state(to, [&](Tile<T>& tile) {
    add_scaled(tile.add(chunk.k().times(chunk.to_end()).t(), chunk.updates()), chunk.state(), chunk.overall());
  });
}

// This runs once for the spans that start a sequence, and then for the branches, which continue a prefix.
template <typename T>
__global__ void BRAID_TILE_BLOCK scan_states_kernel(ScanWave wave, bool of_branches) {
  const StateBlock<T> block{wave};
  const RecurrentSpan span = wave.span(block.span);
  if ((span.prefix >= 0) != of_branches) return;
  const ScanChunk<T> first = block.chunk(block.span, 0);
  if (of_branches) {
    advance_state(block, block.chunk(span.prefix, wave.chunks(span.prefix) - 1), first.state());
  } else {
    block.write_state(first.state(), [&](Tile<T>& tile) { add_scaled(tile, first.cached_state(span.state_from), 1); });
  }
  const int64_t chunks = wave.chunks(block.span);
  for (int64_t index = 0; index < chunks; ++index) {
    const ScanChunk<T> chunk = block.chunk(block.span, index);
    find_updates(chunk, block.first_column);
    advance_state(block, chunk,
                  index + 1 < chunks ? block.chunk(block.span, index + 1).state() : chunk.cached_state(span.state_to));
  }
}

template <typename T>
__global__ void BRAID_TILE_BLOCK scan_outputs_kernel(ScanWave wave, Heads out) {
  const auto chunk = ScanChunk<T>::of_block(wave);
  for (int first_column = 0; chunk.tokens > 0 && first_column < chunk.values(); first_column += kTileSide) {
    Tile<T>(0, first_column)
        .add(chunk.q().times(chunk.query_factors()), chunk.state())
        .add(chunk.scores(), chunk.updates())
        .store(chunk.rows_of(out));
  }
}

// Decodes one token from one cached state to another, which may be the same. A thread has one column of the state.
template <typename T>
__global__ void scan_token_kernel(ScanProblem problem, Heads out) {
  const RecurrentSpan span = problem.spans_on_device[blockIdx.x / out.heads];
  const int64_t head = blockIdx.x % out.heads;
  const T* q = problem.q.at<T>(span.begin, head / (out.heads / problem.q.heads));
  const T* k = problem.k.at<T>(span.begin, head / (out.heads / problem.k.heads));
  const float* before = problem.states.row(span.state_from, head);
  float* after = problem.states.row(span.state_to, head);
  const float decay = expf(problem.log_decays.row(span.begin)[head]);
  for_packs<1>(out.size, [&](int64_t column) {
    const auto decayed = [&](int64_t key) { return before != nullptr ? decay * before[key * out.size + column] : 0; };
    auto update = static_cast<float>(problem.v.at<T>(span.begin, head)[column]);
    for (int64_t key = 0; problem.rule == ScanRule::delta && key < problem.k.size; ++key)
      update = fmaf(-static_cast<float>(k[key]), decayed(key), update);
    update *= problem.strengths.row(span.begin)[head];
    float output = 0;
    for (int64_t key = 0; key < problem.k.size; ++key) {
      const float updated = fmaf(static_cast<float>(k[key]), update, decayed(key));
      if (after != nullptr) after[key * out.size + column] = updated;
      output = fmaf(static_cast<float>(q[key]), updated, output);
    }
    out.at<T>(span.begin, head)[column] = static_cast<T>(output * problem.scale);
  });
}

// Fills in all that forward needs of the records.
template <typename T>
void find_states(const ScanWave& wave) {
  const int64_t state_blocks = wave.spans() * wave.heads * wave.value_tiles();
  launch(scan_prepare_kernel<T>, wave.heads * wave.records_of_head, kTileThreads, wave);
  launch(scan_states_kernel<T>, state_blocks, kTileThreads, wave, false);
  if (has_branches(wave.problem)) launch(scan_states_kernel<T>, state_blocks, kTileThreads, wave, true);
}

inline void scan(const ScanProblem& problem, Heads out, std::span<float> workspace) {
  with_type(out.dtype, [&]<typename T>(T) {
    launch(scan_token_kernel<T>, single_token_spans(problem, false) * out.heads, threads_for(out.size), problem, out);
    for_each_wave(problem, workspace, false, [&](const ScanWave& wave) {
      find_states<T>(wave);
      launch(scan_outputs_kernel<T>, wave.heads * wave.records_of_head, kTileThreads, wave, out);
    });
  });
}

}  // namespace braid::kernels::cuda
