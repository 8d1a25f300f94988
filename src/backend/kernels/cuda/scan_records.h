#pragma once

#include "backend/kernels/views.h"
#include "base/arithmetic.h"

// The workspace of the GPU's scan, which a dry run sizes here in any build. It has a record for each chunk of each
// value head, and heads run in as many waves as it takes for their records to fit.
namespace braid::kernels::cuda {

constexpr int64_t kChunkTokens = 64;

// Where a record's fp32 arrays start. backend/ops/portable_scan.cpp has the formulas, in the same names.
struct RecordLayout {
  int64_t key_size;
  int64_t value_size;

  // A number for each token:
  static constexpr int64_t kStrengths = 0;
  static constexpr int64_t kFromStart = kChunkTokens;
  static constexpr int64_t kToEnd = 2 * kChunkTokens;
  static constexpr int64_t kQueryFactors = 3 * kChunkTokens;   // from_start x the scale of q
  static constexpr int64_t kRecallFactors = 4 * kChunkTokens;  // -from_start x strength
  // A number for each pair of tokens:
  static constexpr int64_t kPairs = kChunkTokens * kChunkTokens;
  static constexpr int64_t kDecays = 5 * kChunkTokens;
  static constexpr int64_t kScores = kDecays + kPairs;
  static constexpr int64_t kInverse = kScores + kPairs;

  constexpr int64_t errors() const { return kInverse + kPairs; }
  constexpr int64_t updates() const { return errors() + kChunkTokens * value_size; }
  constexpr int64_t state() const { return updates() + kChunkTokens * value_size; }  // before the chunk
  // Only backward has these:
  constexpr int64_t next_state_gradient() const { return state() + key_size * value_size; }
  constexpr int64_t residual_gradient() const { return next_state_gradient() + key_size * value_size; }

  constexpr int64_t floats(bool is_backward) const {
    return is_backward ? residual_gradient() + kChunkTokens * value_size : next_state_gradient();
  }
};

inline bool has_branches(const ScanProblem& problem) {
  return std::ranges::any_of(problem.spans, [](const RecurrentSpan& span) { return span.prefix >= 0; });
}

// Returns how many of the first spans are single tokens that need no chunk, as in decoding.
inline int64_t single_token_spans(const ScanProblem& problem, bool is_backward) {
  if (is_backward || has_branches(problem)) return 0;
  return std::ranges::find_if(problem.spans, [](const RecurrentSpan& span) { return span.tokens > 1; }) -
         problem.spans.begin();
}

// Returns the records that one head needs. Each span may end in a partial chunk.
inline int64_t records_of_head(const ScanProblem& problem, bool is_backward) {
  const int64_t singles = single_token_spans(problem, is_backward);
  return (problem.v.tokens - singles) / kChunkTokens + std::ssize(problem.spans) - singles;
}

// The size follows the token count and not the span count, so that a plan holds however the rows are packed.
inline int64_t scan_workspace(const ScanProblem& problem, bool is_backward) {
  constexpr int64_t kEnoughToFillAGpu = 2048;
  const int64_t of_head = records_of_head(problem, is_backward);
  if (of_head == 0) return 0;
  const int64_t of_all = problem.v.heads * (problem.v.tokens / kChunkTokens * 9 / 8 + 2);
  return std::max(of_head, std::min(of_all, kEnoughToFillAGpu)) *
         RecordLayout{problem.k.size, problem.v.size}.floats(is_backward);
}

}  // namespace braid::kernels::cuda
