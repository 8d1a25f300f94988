// Forward saves no states. Backward runs a head's sequence again to find the state before each chunk, and then goes
// through the chunks in reverse.

#include "backend/kernels/cpu/parallel.h"
#include "backend/kernels/cpu/scan_chunk.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/scan_backward.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/scan-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

class ChunkBackward {
 public:
  // `state` is the one before the chunk.
  ChunkBackward(Chunk& chunk, Matrix state) : chunk_(chunk), scratch_(chunk.scratch), state_(state) {}

  // Replaces the gradient of the state after the chunk with that of the state before it.
  void run(const ScanGradients& gradients, Matrix state_gradient) {
    chunk_.find_updates(state_);
    chunk_.find_scores();
    chunk_.load_rows(gradients.out, chunk_.head, 1, scratch_.out);
    transpose(scratch_.u, scratch_.u_t.data, scratch_.u_t.stride);
    through_final_state(state_gradient);
    transpose(state_, scratch_.state_t.data, scratch_.state_t.stride);
    through_outputs(state_gradient);
    if (chunk_.is_delta()) {
      through_delta_updates(state_gradient);
    } else {
      through_strengths(scratch_.u_gradient, scratch_.v);
    }
    store(gradients);
  }

 private:
  Matrix used(Matrix matrix) const { return chunk_.used(matrix); }
  static float row_dot(Matrix a, Matrix b, int64_t row) { return dot(a.row(row), b.row(row), a.columns); }

  // Takes the gradient of the logarithm of the decay from after token `from` up to token `to`. The chunk starts at -1.
  void add_to_decays(int64_t from, int64_t to, double gradient) {
    running_sum_gradients_[to] += gradient;
    if (from >= 0) running_sum_gradients_[from] -= gradient;
  }

  void through_final_state(Matrix state_gradient) {
    const int64_t last = chunk_.tokens - 1;
    scale_rows(scratch_.k, chunk_.to_end, used(scratch_.scaled_keys));
    product(scratch_.scaled_keys, state_gradient, used(scratch_.u_gradient));
    transpose(state_gradient, scratch_.state_t.data, scratch_.state_t.stride);
    product(scratch_.u, scratch_.state_t, used(scratch_.k_gradient));
    scale_rows(scratch_.k_gradient, chunk_.to_end, used(scratch_.k_gradient));
    for (int64_t row = 0; row < last; ++row) add_to_decays(row, last, row_dot(scratch_.k_gradient, scratch_.k, row));
    scale_matrix(state_gradient, chunk_.overall, state_gradient);
    for (int64_t key = 0; key < state_.rows; ++key) add_to_decays(-1, last, row_dot(state_gradient, state_, key));
  }

  void through_outputs(Matrix state_gradient) {
    const Matrix out_gradient = used(scratch_.out);
    product_t(scratch_.scores, out_gradient, used(scratch_.u_gradient), true);
    product(out_gradient, scratch_.u_t, used(scratch_.square));
    for (int64_t row = 0; row < chunk_.tokens; ++row) {
      float* score_gradients = scratch_.square.row(row);
      for (int64_t earlier = 0; earlier < row; ++earlier)
        add_to_decays(earlier, row, score_gradients[earlier] * scratch_.scores.row(row)[earlier]);
      for (int64_t column = 0; column < kScanChunk; ++column)
        score_gradients[column] *= scratch_.decays.row(row)[column];
    }
    product_t(scratch_.square, used(scratch_.q), used(scratch_.k_gradient), true);

    scale_rows(out_gradient, chunk_.from_start, out_gradient);
    product(out_gradient, scratch_.state_t, used(scratch_.q_gradient));
    for (int64_t row = 0; row < chunk_.tokens; ++row)
      add_to_decays(-1, row, row_dot(scratch_.q_gradient, scratch_.q, row));
    product(scratch_.square, used(scratch_.k), used(scratch_.q_gradient), true);
    product_t(scratch_.q, out_gradient, state_gradient, true);
  }

  // Takes the gradient of strength x `values`, of which v is a term.
  void through_strengths(Matrix gradient, Matrix values) {
    for (int64_t row = 0; row < chunk_.tokens; ++row) strength_gradients_[row] = row_dot(gradient, values, row);
    scale_rows(gradient, chunk_.strengths, used(scratch_.v_gradient));
  }

  void through_delta_updates(Matrix state_gradient) {
    const Matrix residual_gradient = used(scratch_.residuals);
    product_t(scratch_.inverse, used(scratch_.u_gradient), residual_gradient);
    through_strengths(residual_gradient, scratch_.errors);

    // A key product's gradient reaches both of its keys, so `symmetric` gets it on both sides of the diagonal.
    product(residual_gradient, scratch_.u_t, used(scratch_.square));
    for (int64_t row = 0; row < chunk_.tokens; ++row) {
      scratch_.symmetric.row(row)[row] = 0;
      for (int64_t earlier = 0; earlier < row; ++earlier) {
        const float decayed = -scratch_.square.row(row)[earlier] * scratch_.decays.row(row)[earlier];
        const float of_strength = decayed * scratch_.key_products.row(row)[earlier];
        strength_gradients_[row] += of_strength;
        add_to_decays(earlier, row, of_strength * chunk_.strengths[row]);
        scratch_.symmetric.row(row)[earlier] = decayed * chunk_.strengths[row];
        scratch_.symmetric.row(earlier)[row] = decayed * chunk_.strengths[row];
      }
    }
    product(scratch_.symmetric, used(scratch_.k), used(scratch_.k_gradient), true);

    // This is the gradient of k S, which is what the state before the chunk recalls for each key.
    const Matrix recall_gradient = used(scratch_.errors);
    for (int64_t row = 0; row < chunk_.tokens; ++row)
      scale_row(scratch_.v_gradient.row(row), state_.columns, -chunk_.from_start[row], recall_gradient.row(row));
    product(recall_gradient, scratch_.state_t, used(scratch_.from_state));
    for (int64_t row = 0; row < chunk_.tokens; ++row)
      add_to_decays(-1, row, row_dot(scratch_.from_state, scratch_.k, row));
    scale_matrix(scratch_.from_state, 1, used(scratch_.k_gradient), true);
    product_t(scratch_.k, recall_gradient, state_gradient, true);
  }

  void store(const ScanGradients& gradients) const {
    chunk_.store_rows(scratch_.q_gradient, chunk_.problem.scale, gradients.q);
    chunk_.store_rows(scratch_.k_gradient, 1, gradients.k);
    chunk_.store_rows(scratch_.v_gradient, 1, gradients.v);
    double from_here_on = 0;
    for (int64_t row = chunk_.tokens - 1; row >= 0; --row) {
      from_here_on += running_sum_gradients_[row];
      gradients.log_decays.row(chunk_.first + row)[chunk_.head] = static_cast<float>(from_here_on);
      gradients.strengths.row(chunk_.first + row)[chunk_.head] = strength_gradients_[row];
    }
  }

  Chunk& chunk_;
  const ScanScratch& scratch_;
  Matrix state_;
  PerToken strength_gradients_{};
  // The gradients of the log-decays' running sums. They are in fp64, since most of what is added later cancels.
  std::array<double, kScanChunk> running_sum_gradients_{};
};

// One head's pass over a span, whose initial state is the kept state of index `first_state`.
struct SpanBackward {
  const ScanProblem& problem;
  const ScanScratch& scratch;
  int64_t head;
  const RecurrentSpan& span;
  int64_t first_state;
  int64_t chunks = ceil_div(span.tokens, kScanChunk);

  void keep_states(bool also_the_final) const {
    for (int64_t index = 0; index < (also_the_final ? chunks : chunks - 1); ++index) {
      Chunk chunk = chunk_of(problem, scratch, head, span, index);
      chunk.find_updates(scratch.kept_state(first_state + index));
      chunk.advance(scratch.kept_state(first_state + index), scratch.kept_state(first_state + index + 1));
    }
  }

  void run(const ScanGradients& gradients, Matrix state_gradient) const {
    for (int64_t index = chunks - 1; index >= 0; --index) {
      Chunk chunk = chunk_of(problem, scratch, head, span, index);
      ChunkBackward(chunk, scratch.kept_state(first_state + index)).run(gradients, state_gradient);
    }
  }
};

// A prefix's final state gets the sum of the gradients from all that continue it.
void scan_tree_backward(const ScanProblem& problem, const ScanScratch& scratch, int64_t head, const SpanTree& tree,
                        const ScanGradients& gradients) {
  const SpanBackward root{problem, scratch, head, tree.root, 0};
  clear_matrix(scratch.kept_state(0));
  root.keep_states(!tree.branches.empty());
  clear_matrix(scratch.state_gradient);
  for (const RecurrentSpan& span : tree.branches) {
    const SpanBackward branch{problem, scratch, head, span, root.chunks};
    branch.keep_states(false);
    clear_matrix(scratch.fork_gradient);
    branch.run(gradients, scratch.fork_gradient);
    scale_matrix(scratch.fork_gradient, 1, scratch.state_gradient, true);
  }
  root.run(gradients, scratch.state_gradient);
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels::cpu {

HWY_EXPORT(scan_tree_backward);

void scan_backward(const ScanProblem& problem, const ScanGradients& gradients, std::span<float> workspace) {
  const std::vector<SpanTree> trees = trees_of(problem.spans);
  const int64_t heads = problem.v.heads;
  const size_t per_thread = workspace.size() / thread_count();
  parallel_tasks(std::ssize(trees) * heads, [&](int thread, int64_t task) {
    const ScanScratch scratch(&workspace[thread * per_thread], problem.k.size, problem.v.size);
    HWY_DYNAMIC_DISPATCH(scan_tree_backward)(problem, scratch, task % heads, trees[task / heads], gradients);
  });
}

}  // namespace braid::kernels::cpu
#endif
