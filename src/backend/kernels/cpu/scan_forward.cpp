#include "backend/kernels/cpu/parallel.h"
#include "backend/kernels/cpu/scan_chunk.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/scan_forward.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/scan-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

// Takes `state` through the span.
void scan_span(const ScanProblem& problem, const ScanScratch& scratch, int64_t head, const RecurrentSpan& span,
               Matrix state, Heads out) {
  for (int64_t index = 0; index < ceil_div(span.tokens, kScanChunk); ++index) {
    Chunk chunk = chunk_of(problem, scratch, head, span, index);
    chunk.find_updates(state);
    chunk.find_scores();
    const Matrix outputs = chunk.used(scratch.out);
    product(scratch.q, state, outputs);
    scale_rows(outputs, chunk.from_start, outputs);
    product(scratch.scores, chunk.used(scratch.u), outputs, true);
    chunk.store_rows(outputs, 1, out);
    chunk.advance(state, state);
  }
}

// Decodes one token straight from one cached state to another, which may be the same. It is bound by reading the state.
void scan_token(const ScanProblem& problem, const ScanScratch& scratch, int64_t head, const RecurrentSpan& span,
                Heads out) {
  const int64_t key_head = head / (problem.v.heads / problem.k.heads);
  const int64_t keys = problem.k.size;
  const int64_t values = problem.v.size;
  float* q = scratch.q.data;
  float* k = scratch.k.data;
  float* u = scratch.u.data;
  float* outputs = scratch.out.data;
  with_type(out.dtype, [&]<typename T>(T) HWY_ATTR {
    convert_scaled(problem.q.at<T>(span.begin, key_head), keys, problem.scale, q);
    convert(problem.k.at<T>(span.begin, key_head), keys, k);
    convert(problem.v.at<T>(span.begin, head), values, u);
  });
  const float* before = problem.states.row(span.state_from, head);
  float* after = problem.states.row(span.state_to, head);
  const float decay = hn::GetLane(exp_of_negative(splat(problem.log_decays.row(span.begin)[head])));
  for (int64_t key = 0; problem.rule == ScanRule::delta && key < keys; ++key) {
    for_lanes(values, [&](int64_t i, auto lanes) HWY_ATTR {
      lanes.store(hn::NegMulAdd(splat(decay * k[key]), lanes.load(before + key * values + i), lanes.load(u + i)),
                  u + i);
    });
  }
  const float strength = problem.strengths.row(span.begin)[head];
  std::fill_n(outputs, values, 0.F);
  for (int64_t key = 0; key < keys; ++key) {
    for_lanes(values, [&](int64_t i, auto lanes) HWY_ATTR {
      const Vec decayed = splat(decay) * lanes.load(before + key * values + i);
      const Vec updated = hn::MulAdd(splat(strength * k[key]), lanes.load(u + i), decayed);
      lanes.store(updated, after + key * values + i);
      lanes.store(hn::MulAdd(splat(q[key]), updated, lanes.load(outputs + i)), outputs + i);
    });
  }
  with_type(out.dtype, [&]<typename T>(T) HWY_ATTR { convert(outputs, values, out.at<T>(span.begin, head)); });
}

void scan_tree(const ScanProblem& problem, const ScanScratch& scratch, int64_t head, const SpanTree& tree, Heads out) {
  const RecurrentSpan& root = tree.root;
  if (root.tokens == 1 && root.state_from >= 0 && root.state_to >= 0)
    return scan_token(problem, scratch, head, root, out);
  const int64_t values = problem.v.size;
  clear_matrix(scratch.state);
  for (int64_t key = 0; root.state_from >= 0 && key < problem.k.size; ++key)
    convert(problem.states.row(root.state_from, head) + key * values, values, scratch.state.row(key));
  scan_span(problem, scratch, head, root, scratch.state, out);
  for (int64_t key = 0; root.state_to >= 0 && key < problem.k.size; ++key)
    convert(scratch.state.row(key), values, problem.states.row(root.state_to, head) + key * values);
  for (const RecurrentSpan& branch : tree.branches) {
    scale_matrix(scratch.state, 1, scratch.fork);
    scan_span(problem, scratch, head, branch, scratch.fork, out);
  }
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(scan_tree);

// Backward keeps the state before each chunk of a prefix and of one continuation, and the one after the last.
int64_t scan_workspace(const ScanProblem& problem, bool is_backward) {
  const ScanScratch sizes(nullptr, problem.k.size, problem.v.size);
  const int64_t kept_states = is_backward ? ceil_div(longest_sequence(problem.spans), kScanChunk) + 2 : 0;
  return thread_count() * (sizes.floats() + kept_states * sizes.state_floats());
}

void scan(const ScanProblem& problem, Heads out, std::span<float> workspace) {
  const std::vector<SpanTree> trees = trees_of(problem.spans);
  const size_t per_thread = workspace.size() / thread_count();
  parallel_tasks(std::ssize(trees) * out.heads, [&](int thread, int64_t task) {
    const ScanScratch scratch(&workspace[thread * per_thread], problem.k.size, problem.v.size);
    HWY_DYNAMIC_DISPATCH(scan_tree)(problem, scratch, task % out.heads, trees[task / out.heads], out);
  });
}

}  // namespace braid::kernels::cpu
#endif
