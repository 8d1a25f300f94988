#pragma once

#include <cfloat>

#include "backend/kernels/cuda/tiles.h"

// Attention with any head size, mask and softcap, for the calls that NVIDIA's and LibTorch's kernels refuse. A thread
// block owns a tile of 64 queries or keys. It walks the other side's tiles, computes their scores again, and adds their
// product to its own result. So no scores are stored, and no sum depends on the order of the blocks.
namespace braid::kernels::cuda {

static_assert(kAttentionTile == kTileSide);

// A block sums this many tiles of a result's columns, which is what its registers hold.
constexpr int kColumnTiles = 2;
constexpr int kWeightsStride = kTileSide + 1;

// A tile of a span's queries and one of its keys, for one query head.
template <typename T>
struct TilePair {
  const AttentionProblem& problem;
  const AttentionSpan& span;
  int64_t query;  // the first of each, counted within the span
  int64_t key;
  int64_t head;

  __device__ int queries() const { return static_cast<int>(std::min<int64_t>(kTileSide, span.queries - query)); }
  __device__ int keys() const { return static_cast<int>(std::min<int64_t>(kTileSide, span.keys - key)); }
  __device__ int64_t token(int row) const { return span.query_begin + query + row; }

  __device__ bool is_masked() const {
    return problem.first_key(span, query) >= key + keys() || problem.last_key(span, query + queries() - 1) < key;
  }
  __device__ bool sees(int row, int column) const {
    return row < queries() && key + column >= problem.first_key(span, query + row) &&
           key + column <= problem.last_key(span, query + row);
  }

  __device__ Operand<T> of_queries(const Heads& x) const {
    return {x.at<T>(token(0), head), static_cast<int>(x.stride), queries(), static_cast<int>(x.size)};
  }
  __device__ Operand<T> of_keys(const Heads& x) const {
    const int64_t kv_head = head / (problem.q.heads / problem.k.heads);
    return {x.at<T>(span.key_begin + key, kv_head), static_cast<int>(x.stride), keys(), static_cast<int>(x.size)};
  }

  // Fills `weights` with value(row, score), or with `masked`. A thread writes the same places in every call.
  template <typename Value>
  __device__ void map_scores(const Operand<float>& weights, float masked, const Value& value) const {
    Tile<T>().add(of_queries(problem.q), of_keys(problem.k).t()).for_each([&](int row, int column, float product) {
      const float score = product * problem.scale;
      weights.at(row, column) =
          sees(row, column) ? value(row, column, problem.softcap == 0 ? score : softcapped(score, problem.softcap))
                            : masked;
    });
  }
};

__device__ inline Operand<float> shared_weights() {
  __shared__ float weights[kTileSide * kWeightsStride];
  return {weights, kWeightsStride, kTileSide, kTileSide};
}

template <typename T>
__global__ void BRAID_TILE_BLOCK log_sum_exps_kernel(AttentionProblem problem, const AttentionTile* tiles) {
  const AttentionTile tile = tiles[blockIdx.x / problem.q.heads];
  TilePair<T> pair{problem, tile.span, tile.first, 0, blockIdx.x % problem.q.heads};
  const Operand<float> scores = shared_weights();
  const int row = static_cast<int>(threadIdx.x);
  float largest = -FLT_MAX;
  float total = 0;
  for (; pair.key < tile.span.keys; pair.key += kTileSide) {
    if (pair.is_masked()) continue;
    pair.map_scores(scores, -INFINITY, [](int, int, float score) { return score; });
    __syncthreads();
    if (row >= pair.queries()) continue;
    const float earlier = largest;
    for (int column = 0; column < kTileSide; ++column) largest = fmaxf(largest, scores.at(row, column));
    total *= expf(earlier - largest);
    for (int column = 0; column < kTileSide; ++column) total += expf(scores.at(row, column) - largest);
  }
  if (row < pair.queries()) problem.log_sum_exps.row(pair.token(row))[pair.head] = largest + logf(total);
}

// Softmax's backward subtracts the mean of its weights' gradients, which equals the output times its gradient.
template <typename T>
__global__ void attention_means_kernel(Heads out, Heads gradient, float* means) {
  const int64_t token = blockIdx.x / out.heads;
  const int64_t head = blockIdx.x % out.heads;
  float sum = 0;
  for_packs<1>(out.size, [&](int64_t i) {
    sum = fmaf(static_cast<float>(out.at<T>(token, head)[i]), static_cast<float>(gradient.at<T>(token, head)[i]), sum);
  });
  sum = block_reduce(sum, Sum());
  if (threadIdx.x == 0) means[blockIdx.x] = sum;
}

enum class AttentionResult { out, query_gradient, key_gradient, value_gradient };

// Fills `weights` with the softmax's weights, or for the gradients of queries and keys, with those of their products.
template <AttentionResult kResult, typename T>
__device__ void fill_weights(const TilePair<T>& pair, const Heads& out_gradient, const float* means,
                             const Operand<float>& weights) {
  const AttentionProblem& problem = pair.problem;
  const auto weight = [&](int row, int /*column*/, float score) {
    return expf(score - problem.log_sum_exps.row(pair.token(row))[pair.head]);
  };
  if constexpr (kResult == AttentionResult::out || kResult == AttentionResult::value_gradient) {
    pair.map_scores(weights, 0, weight);
  } else {
    Tile<T>().add(pair.of_queries(out_gradient), pair.of_keys(problem.v).t()).store(weights);
    pair.map_scores(weights, 0, [&](int row, int column, float score) {
      const float centred = weights.at(row, column) - means[pair.token(row) * problem.q.heads + pair.head];
      const float slope = problem.softcap == 0 ? 1 : softcap_derivative(score, problem.softcap);
      return weight(row, column, score) * centred * slope * problem.scale;
    });
  }
}

// A block computes some columns of one head of `result`, for one tile, as the weights times `factor`.
template <typename T, AttentionResult kResult>
__global__ void BRAID_TILE_BLOCK tiled_attention_kernel(AttentionProblem problem, const AttentionTile* tiles,
                                                        Heads out_gradient, const float* means, Heads factor,
                                                        Heads result) {
  constexpr bool kOwnsKeys = kResult == AttentionResult::key_gradient || kResult == AttentionResult::value_gradient;
  const int64_t parts = ceil_div(result.size, int64_t{kColumnTiles} * kTileSide);
  const int first_column = static_cast<int>(blockIdx.x % parts) * kColumnTiles * kTileSide;
  const int64_t own_head = blockIdx.x / parts % result.heads;
  const AttentionTile tile = tiles[blockIdx.x / parts / result.heads];
  const int64_t group = problem.q.heads / result.heads;
  const Operand<float> weights = shared_weights();
  Tile<T> sums[kColumnTiles];
  each<kColumnTiles>([&](int i) { sums[i] = Tile<T>(0, first_column + i * kTileSide); });

  TilePair<T> pair{problem, tile.span, tile.first, tile.first, 0};
  for (int64_t other = 0; other < (kOwnsKeys ? tile.span.queries : tile.span.keys); other += kTileSide) {
    (kOwnsKeys ? pair.query : pair.key) = other;
    if (pair.is_masked()) continue;
    for (int64_t member = 0; member < group; ++member) {
      pair.head = own_head * group + member;
      fill_weights<kResult>(pair, out_gradient, means, weights);
      each<kColumnTiles>([&](int i) {
        if (first_column + i * kTileSide >= result.size) return;
        if constexpr (kOwnsKeys) {
          sums[i].add(weights.t(), pair.of_queries(factor));
        } else {
          sums[i].add(weights, pair.of_keys(factor));
        }
      });
    }
  }
  pair.head = own_head * group;
  each<kColumnTiles>([&](int i) { sums[i].store(kOwnsKeys ? pair.of_keys(result) : pair.of_queries(result)); });
}

template <typename T, AttentionResult kResult>
void launch_tiles(const AttentionProblem& problem, std::span<const AttentionTile> tiles, const Heads& factor,
                  const Heads& result, const Heads& out_gradient = {}, const float* means = nullptr) {
  const int64_t blocks = std::ssize(tiles) * result.heads * ceil_div(result.size, int64_t{kColumnTiles} * kTileSide);
  launch(tiled_attention_kernel<T, kResult>, blocks, kTileThreads, problem, tiles.data(), out_gradient, means, factor,
         result);
}

inline void tiled_attention(const AttentionProblem& problem, std::span<const AttentionTile> query_tiles) {
  with_type(problem.q.dtype, [&]<typename T>(T) {
    launch(log_sum_exps_kernel<T>, std::ssize(query_tiles) * problem.q.heads, kTileThreads, problem,
           query_tiles.data());
    launch_tiles<T, AttentionResult::out>(problem, query_tiles, problem.v, problem.out);
  });
}

inline void tiled_attention_backward(const AttentionProblem& problem, std::span<const AttentionTile> query_tiles,
                                     std::span<const AttentionTile> key_tiles, const AttentionGradients& gradients,
                                     float* means) {
  using enum AttentionResult;
  with_type(problem.q.dtype, [&]<typename T>(T) {
    launch(attention_means_kernel<T>, problem.q.tokens * problem.q.heads, kWarp, problem.out, gradients.out, means);
    launch_tiles<T, query_gradient>(problem, query_tiles, problem.k, gradients.q, gradients.out, means);
    launch_tiles<T, key_gradient>(problem, key_tiles, problem.q, gradients.k, gradients.out, means);
    launch_tiles<T, value_gradient>(problem, key_tiles, gradients.out, gradients.v);
  });
}

}  // namespace braid::kernels::cuda
