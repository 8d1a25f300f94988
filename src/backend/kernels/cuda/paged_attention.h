#pragma once

#include <bit>

#include "backend/kernels/cuda/packs.h"

namespace braid::kernels::cuda {

// A team of lanes runs an online softmax over one part of one head's keys, each lane holding kWide of the head's
// elements. The parts' keys interleave, so the teams of a warp loop equally often, and read adjacent KV cache slots.
template <typename T>
__global__ void paged_parts_kernel(PagedProblem problem, int lanes) {
  const Heads& q = problem.q;
  const int64_t team = thread_in_grid() / lanes;
  const int64_t part = team % problem.parts;
  const int64_t head = team / problem.parts % q.heads;
  const int64_t row = team / problem.parts / q.heads;
  const int64_t kv_head = head / (q.heads / problem.k.heads);
  const int64_t column = thread_in_grid() % lanes * kWide;
  const bool has_columns = column < q.size;
  const int64_t last = problem.positions[row];

  const Floats<kWide> query = has_columns ? load<kWide>(q.at<T>(row, head) + column) : Floats<kWide>{};
  Floats<kWide> sums{};
  float max_score = -INFINITY;
  float total = 0;
  for (int64_t first = problem.first_key(row); first <= last; first += problem.parts) {
    const bool reads = has_columns && first + part <= last;
    const int64_t slot = reads ? problem.slot(row, first + part) : 0;
    const Floats<kWide> key = reads ? load<kWide>(problem.k.at<T>(slot, kv_head) + column) : Floats<kWide>{};
    const Floats<kWide> value = reads ? load<kWide>(problem.v.at<T>(slot, kv_head) + column) : Floats<kWide>{};
    float product = 0;
    each<kWide>([&](int i) { product = fmaf(query[i], key[i], product); });
    float score = team_reduce(lanes, product, Sum()) * problem.scale;
    if (!reads) continue;
    if (problem.softcap != 0) score = softcapped(score, problem.softcap);
    const float new_max = fmaxf(max_score, score);
    const float rescale = expf(max_score - new_max);
    const float weight = expf(score - new_max);
    each<kWide>([&](int i) { sums[i] = fmaf(sums[i], rescale, weight * value[i]); });
    total = fmaf(total, rescale, weight);
    max_score = new_max;
  }
  float* partial = problem.partial(row, head, part);
  if (has_columns) each<kWide>([&](int i) { partial[column + i] = sums[i]; });
  if (column > 0) return;
  partial[q.size] = max_score;
  partial[q.size + 1] = total;
}

template <typename T>
__global__ void join_parts_kernel(PagedProblem problem) {
  const int64_t size = problem.q.size;
  const int64_t row = blockIdx.x / problem.q.heads;
  const int64_t head = blockIdx.x % problem.q.heads;
  for_packs<1>(size, [&](int64_t column) {
    float max_score = -INFINITY;
    for (int64_t part = 0; part < problem.parts; ++part)
      max_score = fmaxf(max_score, problem.partial(row, head, part)[size]);
    float sum = 0;
    float total = 0;
    for (int64_t part = 0; part < problem.parts; ++part) {
      const float* partial = problem.partial(row, head, part);
      const float part_scale = expf(partial[size] - max_score);
      sum = fmaf(part_scale, partial[column], sum);
      total = fmaf(part_scale, partial[size + 1], total);
    }
    problem.out.at<T>(row, head)[column] = static_cast<T>(sum / total);
  });
}

inline void paged_attention(const PagedProblem& problem) {
  const Heads& q = problem.q;
  const int lanes = std::max<int>(kWarp / kPagedPartsAtOnce, std::bit_ceil<unsigned>(q.size / kWide));
  with_type(q.dtype, [&]<typename T>(T) {
    launch(paged_parts_kernel<T>, q.tokens * q.heads * problem.parts / kPagedPartsAtOnce,
           lanes * static_cast<int>(kPagedPartsAtOnce), problem, lanes);
    launch(join_parts_kernel<T>, q.tokens * q.heads, threads_for(q.size), problem);
  });
}

}  // namespace braid::kernels::cuda
