#pragma once

#include "backend/kernels/views.h"
#include "base/random.h"

// The fused kernels that a device may have. None allocates. Their meaning is that of the portable forms in ops/, which
// they are tested against.
namespace braid::kernels {

// How many rows of `partials` the norms' backward kernels want, for so many vectors of a size.
using PartialRows = int64_t(int64_t vectors, int64_t size);

// With `branch`, first adds x to it and normalises that sum.
using RmsNorm = void(Rows x, Rows branch, NormWeight weight, Rows out);
// Replaces `gradient` with the input's, plus `residual` if given. Adds a share of the weight's gradient to each row of
// `partials`, if given.
using RmsNormBackward = void(Rows gradient, Rows x, NormWeight weight, Rows residual, Matrix partials);

// Normalises each head if there is a weight, then rotates it. `cos_sin` holds a token's cosines, then its sines.
// `out` may be x.
using Rope = void(Heads x, NormWeight weight, Matrix cos_sin, Heads out);
using RopeBackward = void(Heads gradient, Heads x, NormWeight weight, Matrix cos_sin, Matrix partials);

// Each row is multiplied by its gain, if there are any.
using Swiglu = void(Rows gate_up, const float* routing_weights, Rows out);
// Replaces `gate_up` with its gradient, and the gains with theirs.
using SwigluBackward = void(Rows gradient, Rows gate_up, float* routing_weights);

// Each row of `out` has `count` picks, and gets the sum of the table's rows that they name. A negative one names none.
using SumPickedRows = void(Rows table, const int64_t* picks, int64_t count, Rows out);

// A target outside the columns is none, and its log-prob is 0.
using LogProbs = void(Rows logits, const int64_t* targets, float* log_sum_exps, float* out);
// Replaces the logits with coefficient x (onehot - softmax).
using LogProbsBackward = void(Rows logits, const int64_t* targets, const float* log_sum_exps,
                              const float* coefficients);

// Adds row order[i] of `addends` to the table's row sorted[i], unless that is `skipped`. The table has its own type.
using AddSortedRows = void(Rows addends, const int64_t* sorted, const int64_t* order, int64_t skipped, Rows table);

using Dropout = void(Rows x, const int64_t* row_keys, uint64_t salt, double rate, Rows out);

// To fp8, with a scale for each row. The codes' rows are adjacent.
using EncodeRows = void(Rows values, uint8_t* codes, float* scales);

// The rest take one long row.
constexpr int64_t kSquareParts = 1024;
using SumOfSquares = void(Rows values, float* parts, float* out);
using AdamW = void(const AdamWStep& step, Rows gradients, const AdamWState& state);
using StochasticRound = void(const float* values, Rows out);
// The key's numbers from `first` on, times `scale`: normal, or else uniform within 1 of 0.
using Draw = void(RandomKey key, int64_t first, bool normal, double scale, Rows out);

// In whole blocks. With `residuals`, encoding first adds them, and leaves its error in them.
using EncodeBlocks = void(Rows values, int bits, uint8_t* records, uint8_t* residuals);
using DecodeBlocks = void(const uint8_t* records, int bits, Rows values, bool accumulate);
using DecodeWeights = void(const uint8_t* records, QuantType quant_type, Rows values);

// out (+)= x W^T as dot products, straight from the stored weights: for few rows, packing or decoding them first would
// cost more than the product. The inputs are whole blocks, and `workspace` has a float for each of x's elements.
constexpr int64_t kFewRows = 32;
using MultiplyFewRows = void(Rows x, StoredMatrix weights, Rows out, bool accumulate, float* workspace);

// A head's size is a multiple of 8, up to kLargestPagedHead.
using PagedAttention = void(const PagedProblem& problem);

// Null where a device has none.
struct Table {
  PartialRows* partial_rows = nullptr;
  RmsNorm* rms_norm = nullptr;
  RmsNormBackward* rms_norm_backward = nullptr;
  Rope* rope = nullptr;
  RopeBackward* rope_backward = nullptr;
  Swiglu* swiglu = nullptr;
  SwigluBackward* swiglu_backward = nullptr;
  SumPickedRows* sum_picked_rows = nullptr;
  LogProbs* log_probs = nullptr;
  LogProbsBackward* log_probs_backward = nullptr;
  AddSortedRows* add_sorted_rows = nullptr;
  Dropout* dropout = nullptr;
  EncodeRows* encode_rows = nullptr;
  SumOfSquares* sum_of_squares = nullptr;
  AdamW* adamw = nullptr;
  StochasticRound* stochastic_round = nullptr;
  Draw* draw = nullptr;
  EncodeBlocks* encode_blocks = nullptr;
  DecodeBlocks* decode_blocks = nullptr;
  DecodeWeights* decode_weights = nullptr;
  MultiplyFewRows* multiply_few_rows = nullptr;
  PagedAttention* paged_attention = nullptr;
};

}  // namespace braid::kernels
