#pragma once

#include "backend/kernels/cuda/scan_records.h"
#include "backend/kernels/cuda/tiles.h"

namespace braid::kernels::cuda {

static_assert(kChunkTokens == kTileSide && kTileThreads == 2 * kChunkTokens);

// The value heads whose records are in the workspace at one time.
struct ScanWave {
  ScanProblem problem;
  float* records;
  int64_t record_floats;
  int64_t records_of_head;
  int64_t singles;  // the first spans, which have no chunks
  int64_t first_head = 0;
  int64_t heads = 0;

  constexpr int64_t spans() const { return std::ssize(problem.spans) - singles; }
  // A state's columns are independent, so each 64 of them get a thread block.
  constexpr int64_t value_tiles() const { return ceil_div(problem.v.size, kTileSide); }
  __device__ RecurrentSpan span(int64_t index) const { return problem.spans_on_device[index]; }
  __device__ int64_t first_record(int64_t index) const {
    return index - singles + (span(index).begin - singles) / kChunkTokens;
  }
  __device__ int64_t chunks(int64_t index) const { return ceil_div(span(index).tokens, kChunkTokens); }
};

// Calls body(wave) for each wave.
template <typename Body>
void for_each_wave(const ScanProblem& problem, std::span<float> workspace, bool is_backward, const Body& body) {
  ScanWave wave{.problem = problem,
                .records = workspace.data(),
                .record_floats = RecordLayout{problem.k.size, problem.v.size}.floats(is_backward),
                .records_of_head = records_of_head(problem, is_backward),
                .singles = single_token_spans(problem, is_backward)};
  if (wave.records_of_head == 0) return;
  const int64_t most_heads = std::ssize(workspace) / (wave.records_of_head * wave.record_floats);
  for (int64_t left = ceil_div(problem.v.heads, most_heads); left > 0; --left) {
    wave.first_head += wave.heads;
    wave.heads = (problem.v.heads - wave.first_head) / left;
    body(wave);
  }
}

// One head's chunk of tokens, whose activations have the type T.
template <typename T>
struct ScanChunk {
  const ScanProblem& problem;
  int64_t head;
  int64_t first;
  int tokens;  // not positive for a record that no chunk uses
  float* record;

  __device__ static ScanChunk of(const ScanWave& wave, int64_t head_in_wave, int64_t span_index, int64_t index) {
    const RecurrentSpan span = wave.span(span_index);
    const int64_t left = span.tokens - index * kChunkTokens;
    const int64_t record_index = head_in_wave * wave.records_of_head + wave.first_record(span_index) + index;
    return {wave.problem, wave.first_head + head_in_wave, span.begin + index * kChunkTokens,
            static_cast<int>(left < kChunkTokens ? left : kChunkTokens),
            wave.records + record_index * wave.record_floats};
  }

  // For a kernel that has a thread block for each record.
  __device__ static ScanChunk of_block(const ScanWave& wave) {
    const int64_t own = blockIdx.x % wave.records_of_head;
    const int64_t span = wave.singles + last_where(wave.spans(), [&](int64_t index) {
                           return wave.first_record(wave.singles + index) <= own;
                         });
    return of(wave, blockIdx.x / wave.records_of_head, span, own - wave.first_record(span));
  }

  __device__ bool is_delta() const { return problem.rule == ScanRule::delta; }
  __device__ int keys() const { return static_cast<int>(problem.k.size); }
  __device__ int values() const { return static_cast<int>(problem.v.size); }

  // Returns the chunk's rows of a tensor that has a head for each value head, or for each group of them.
  template <typename Type = T>
  __device__ Operand<Type> rows_of(const Heads& all) const {
    return {all.at<Type>(first, head / (problem.v.heads / all.heads)), static_cast<int>(all.stride), tokens,
            static_cast<int>(all.size)};
  }
  __device__ Operand<T> q() const { return rows_of(problem.q); }
  __device__ Operand<T> k() const { return rows_of(problem.k); }
  __device__ Operand<T> v() const { return rows_of(problem.v); }

  __device__ float* strengths() const { return record + RecordLayout::kStrengths; }
  __device__ float* from_start() const { return record + RecordLayout::kFromStart; }
  __device__ float* to_end() const { return record + RecordLayout::kToEnd; }
  __device__ float* query_factors() const { return record + RecordLayout::kQueryFactors; }
  __device__ float* recall_factors() const { return record + RecordLayout::kRecallFactors; }
  __device__ float overall() const { return from_start()[tokens - 1]; }

  __device__ Operand<float> decays() const { return by_pair(RecordLayout::kDecays); }
  __device__ Operand<float> scores() const { return by_pair(RecordLayout::kScores); }
  __device__ Operand<float> inverse() const { return by_pair(RecordLayout::kInverse); }
  __device__ Operand<float> errors() const { return by_value(layout().errors(), tokens); }
  __device__ Operand<float> updates() const { return by_value(layout().updates(), tokens); }
  __device__ Operand<float> residual_gradient() const { return by_value(layout().residual_gradient(), tokens); }
  __device__ Operand<float> state() const { return by_value(layout().state(), keys()); }
  __device__ Operand<float> next_state_gradient() const { return by_value(layout().next_state_gradient(), keys()); }
  // Its data is null for the slot -1.
  __device__ Operand<float> cached_state(int64_t slot) const {
    return {problem.states.row(slot, head), values(), slot < 0 ? 0 : keys(), values()};
  }

  __device__ RecordLayout layout() const { return {problem.k.size, problem.v.size}; }
  __device__ Operand<float> by_pair(int64_t offset) const { return {record + offset, kChunkTokens, tokens, tokens}; }
  __device__ Operand<float> by_value(int64_t offset, int rows) const {
    return {record + offset, values(), rows, values()};
  }
};

// A thread block of a kernel that follows one span's state from chunk to chunk, for one tile of its columns.
template <typename T>
struct StateBlock {
  const ScanWave& wave;
  int64_t span = wave.singles + blockIdx.x / wave.value_tiles() / wave.heads;
  int64_t head_in_wave = blockIdx.x / wave.value_tiles() % wave.heads;
  int first_column = static_cast<int>(blockIdx.x % wave.value_tiles() * kTileSide);

  __device__ ScanChunk<T> chunk(int64_t of_span, int64_t index) const {
    return ScanChunk<T>::of(wave, head_in_wave, of_span, index);
  }

  // Fills the block's columns of a state with what add_terms(tile) leaves in each tile.
  template <typename AddTerms>
  __device__ void write_state(const Operand<float>& to, const AddTerms& add_terms) const {
    for (int first_row = 0; first_row < to.rows; first_row += kTileSide) {
      Tile<T> tile(first_row, first_column);
      add_terms(tile);
      tile.store(to);
    }
  }
};

template <typename T>
__device__ void add_scaled(Tile<T>& tile, const Operand<float>& addend, float factor) {
  tile.for_each([&](int row, int column, float& sum) { sum = fmaf(factor, addend.value(row, column), sum); });
}

}  // namespace braid::kernels::cuda
