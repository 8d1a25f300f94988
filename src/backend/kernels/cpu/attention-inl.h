// Highway includes this once for each target, so the guard toggles.
#if defined(BRAID_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_ATTENTION_INL_H
#undef BRAID_ATTENTION_INL_H
#else
#define BRAID_ATTENTION_INL_H
#endif

#include "backend/kernels/cpu/attention_block.h"
#include "backend/kernels/cpu/small_gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::cpu::HWY_NAMESPACE {

// Copies keys and values into contiguous fp32 buffers. In the fused QKV matrix they are often a multiple of 4 KiB
// apart, and would share one set of the L1 cache.
HWY_INLINE void load_keys(const AttentionProblem& problem, int64_t first, int64_t count, int64_t head,
                          const Scratch& to) {
  const int64_t size = problem.k.size;
  with_type(problem.k.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t key = 0; key < count; ++key) {
      convert(problem.k.at<T>(first + key, head), size, to.keys + key * size);
      convert(problem.v.at<T>(first + key, head), size, to.values + key * size);
    }
  });
}

// Loads the block's heads, times `scale`, as [column, padded size]. Both dimensions are padded with zeros.
HWY_INLINE Matrix load_columns(const QueryBlock& block, const Heads& from, float scale, float* to) {
  const int64_t padded = padded_size(from.size);
  const Matrix loaded{to, round_up(block.columns, kLanes), padded, padded};
  with_type(from.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t column = 0; column < block.columns; ++column) {
      float* target = loaded.row(column);
      convert_scaled(from.at<T>(block.token[column], block.head[column]), from.size, scale, target);
      std::fill(target + from.size, target + padded, 0.F);
    }
  });
  std::fill(loaded.row(block.columns), loaded.row(loaded.rows), 0.F);
  return loaded;
}

// Transposes `from`, which is [padded size, column], into `staged`, and stores each column times its scale.
HWY_INLINE void store_columns(const QueryBlock& block, float* from, const float* scales, float* staged,
                              const Heads& to) {
  const int64_t padded = padded_size(to.size);
  transpose({from, padded, round_up(block.columns, kLanes), kStride}, staged, padded);
  with_type(to.dtype, [&]<typename T>(T) HWY_ATTR {
    for (int64_t column = 0; column < block.columns; ++column, staged += padded) {
      convert_scaled(staged, to.size, scales[column], to.at<T>(block.token[column], block.head[column]));
    }
  });
}

HWY_INLINE void apply_softcap(Matrix scores, float softcap) {
  for (int64_t key = 0; key < scores.rows; ++key) {
    for (float* score = scores.row(key); score < scores.row(key) + scores.columns; score += kLanes)
      FullVector{}.store(softcapped(FullVector{}.load(score), softcap), score);
  }
}

// Applies the causal mask and the sliding window.
HWY_INLINE void apply_mask(const QueryBlock& block, int64_t first, int64_t count, int64_t width, float* scores) {
  for (int64_t key = first; key < first + count; ++key, scores += kStride) {
    if (key >= block.first_key[kColumns - 1] && key <= block.last_key[0]) continue;
    const auto index = hn::Set(kInts, static_cast<int32_t>(key));
    for (int64_t column = 0; column < width; column += kLanes) {
      const auto masked = hn::Or(hn::Lt(index, hn::LoadU(kInts, block.first_key + column)),
                                 hn::Gt(index, hn::LoadU(kInts, block.last_key + column)));
      const Vec score = FullVector{}.load(scores + column);
      FullVector{}.store(hn::IfThenElse(hn::RebindMask(kFloats, masked), splat(-INFINITY), score), scores + column);
    }
  }
}

}  // namespace braid::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
