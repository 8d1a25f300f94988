// Highway includes this once for each target, so the guard toggles.
#if defined(BRAID_SCAN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_SCAN_INL_H
#undef BRAID_SCAN_INL_H
#else
#define BRAID_SCAN_INL_H
#endif

#include "backend/kernels/cpu/scan_chunk.h"
#include "backend/kernels/cpu/small_gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

using PerToken = std::array<float, kScanChunk>;

HWY_INLINE Matrix first_rows(Matrix matrix, int64_t rows) {
  matrix.rows = rows;
  return matrix;
}

// out (+)= a b. The sizes are those of `out` and the rows of `b`.
HWY_INLINE void product(Matrix a, Matrix b, Matrix out, bool accumulate = false) {
  multiply(as_stored(a), b, out, accumulate);
}

// out (+)= a^T b.
HWY_INLINE void product_t(Matrix a, Matrix b, Matrix out, bool accumulate = false) {
  multiply(transposed(a), b, out, accumulate);
}

// to (+)= factor from, for one row of whole vectors.
HWY_INLINE void scale_row(const float* from, int64_t count, float factor, float* to, bool accumulate = false) {
  constexpr FullVector lanes;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec before = accumulate ? lanes.load(to + i) : splat(0);
    lanes.store(hn::MulAdd(lanes.load(from + i), splat(factor), before), to + i);
  }
}

HWY_INLINE void scale_matrix(Matrix from, float factor, Matrix to, bool accumulate = false) {
  for (int64_t row = 0; row < to.rows; ++row) scale_row(from.row(row), to.columns, factor, to.row(row), accumulate);
}

HWY_INLINE void scale_rows(Matrix from, const PerToken& factors, Matrix to, bool accumulate = false) {
  for (int64_t row = 0; row < to.rows; ++row)
    scale_row(from.row(row), to.columns, factors[row], to.row(row), accumulate);
}

HWY_INLINE void clear_matrix(Matrix matrix) {
  std::fill_n(matrix.data, matrix.rows * matrix.stride, 0.F);
}

// One head's chunk of tokens. Its matrices are in the scratch, with zeros in the rows after the last token.
struct Chunk {
  const ScanProblem& problem;
  const ScanScratch& scratch;
  int64_t head;
  int64_t first;
  int64_t tokens;

  PerToken strengths{};
  PerToken from_start{};  // the decay from before the chunk to each token
  PerToken to_end{};      // the decay from each token to the chunk's end
  float overall = 1;

  bool is_delta() const { return problem.rule == ScanRule::delta; }
  Matrix used(Matrix matrix) const { return first_rows(matrix, tokens); }

  void load_rows(const Heads& from, int64_t own_head, float scale, Matrix to) const {
    with_type(from.dtype, [&]<typename T>(T) HWY_ATTR {
      for (int64_t row = 0; row < tokens; ++row) {
        convert_scaled(from.at<T>(first + row, own_head), from.size, scale, to.row(row));
        std::fill(to.row(row) + from.size, to.row(row) + to.columns, 0.F);
      }
    });
    std::fill(to.row(tokens), to.row(kScanChunk), 0.F);
  }

  void store_rows(Matrix from, float scale, const Heads& to) const {
    with_type(to.dtype, [&]<typename T>(T) HWY_ATTR {
      for (int64_t row = 0; row < tokens; ++row)
        convert_scaled(from.row(row), to.size, scale, to.at<T>(first + row, head));
    });
  }

  // Each log-decay is summed from its own start. The difference of two running sums would lose the small ones that
  // follow a large one.
  void load_decays() {
    constexpr FullVector lanes;
    PerToken since{};  // the log-decay from each earlier token to this one
    float since_start = 0;
    for (int64_t row = 0; row < tokens; ++row) {
      const float log_decay = problem.log_decays.row(first + row)[head];
      strengths[row] = problem.strengths.row(first + row)[head];
      since_start += log_decay;
      from_start[row] = hn::GetLane(exp_of_negative(splat(since_start)));
      const Vec own = splat(static_cast<float>(row));
      for (int64_t column = 0; column < kScanChunk; column += kLanes) {
        const Vec index = hn::Iota(kFloats, static_cast<float>(column));
        const Vec sum = hn::IfThenElseZero(hn::Lt(index, own), lanes.load(&since[column]) + splat(log_decay));
        lanes.store(sum, &since[column]);
        lanes.store(hn::IfThenElseZero(hn::Le(index, own), exp_of_negative(sum)), scratch.decays.row(row) + column);
      }
    }
    std::copy_n(scratch.decays.row(tokens - 1), kScanChunk, to_end.begin());
    overall = from_start[tokens - 1];
  }

  // Inverts I + A by forward substitution, where A is strength x decay x key product, below the diagonal.
  void invert() const {
    constexpr FullVector lanes;
    for (int64_t row = 0; row < tokens; ++row) {
      const float* decays = scratch.decays.row(row);
      const float* products = scratch.key_products.row(row);
      Vec sums[kScanChunk / kLanes];
      for (Vec& sum : sums) sum = splat(0);
      for (int64_t earlier = 0; earlier < row; ++earlier) {
        const Vec factor = splat(strengths[row] * decays[earlier] * products[earlier]);
        for (int64_t i = 0; i < kScanChunk / kLanes; ++i)
          sums[i] = hn::NegMulAdd(factor, lanes.load(scratch.inverse.row(earlier) + i * kLanes), sums[i]);
      }
      for (int64_t i = 0; i < kScanChunk / kLanes; ++i) lanes.store(sums[i], scratch.inverse.row(row) + i * kLanes);
      scratch.inverse.row(row)[row] = 1;
    }
  }

  // Loads k, v and the decays, and computes u from the state before the chunk.
  void find_updates(Matrix state) {
    load_rows(problem.k, head / (problem.v.heads / problem.k.heads), 1, scratch.k);
    load_rows(problem.v, head, 1, scratch.v);
    load_decays();
    transpose(scratch.k, scratch.k_t.data, scratch.k_t.stride);
    std::fill(scratch.u.row(tokens), scratch.u.row(kScanChunk), 0.F);
    if (!is_delta()) return scale_rows(scratch.v, strengths, used(scratch.u));
    product(scratch.k, scratch.k_t, used(scratch.key_products));
    invert();
    product(scratch.k, state, used(scratch.errors));
    for (int64_t row = 0; row < tokens; ++row) {
      float* errors = scratch.errors.row(row);
      scale_row(errors, state.columns, -from_start[row], errors);
      scale_row(scratch.v.row(row), state.columns, 1, errors, true);
    }
    scale_rows(scratch.errors, strengths, used(scratch.residuals));
    product(scratch.inverse, used(scratch.residuals), used(scratch.u));
  }

  // Loads q, and computes the decayed and masked scores.
  void find_scores() const {
    constexpr FullVector lanes;
    load_rows(problem.q, head / (problem.v.heads / problem.q.heads), problem.scale, scratch.q);
    product(scratch.q, scratch.k_t, used(scratch.scores));
    for (int64_t row = 0; row < tokens; ++row) {
      float* scores = scratch.scores.row(row);
      for (int64_t i = 0; i < kScanChunk; i += kLanes)
        lanes.store(lanes.load(scores + i) * lanes.load(scratch.decays.row(row) + i), scores + i);
    }
  }

  // `after` may be `before`.
  void advance(Matrix before, Matrix after) const {
    scale_matrix(before, overall, after);
    scale_rows(scratch.k, to_end, used(scratch.scaled_keys));
    product_t(scratch.scaled_keys, used(scratch.u), after, true);
  }
};

HWY_INLINE Chunk chunk_of(const ScanProblem& problem, const ScanScratch& scratch, int64_t head,
                          const RecurrentSpan& span, int64_t index) {
  const int64_t done = index * kScanChunk;
  return {problem, scratch, head, span.begin + done, std::min(kScanChunk, span.tokens - done)};
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
