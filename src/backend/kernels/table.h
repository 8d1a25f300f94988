#pragma once

#include "backend/kernels/sampling.h"

// The fused kernels that a device may have. None allocates memory. The portable implementations in ops/ define what
// they compute, and they are tested against those.
namespace braid::kernels {

// Returns how many rows of `partials` a backward kernel needs, for `vectors` vectors of `size`.
using PartialRows = int64_t(int64_t vectors, int64_t size);

// With `branch`, first adds x to it and normalises that sum.
using RmsNorm = void(Rows x, Rows branch, NormWeight weight, Rows out);
// Replaces `gradient` with the input's gradient, plus `residual` if given. Adds a partial sum of the weight's gradient
// to each row of `partials`, if given.
using RmsNormBackward = void(Rows gradient, Rows x, NormWeight weight, Rows residual, Matrix partials);

// Normalises each head if there are norms, then rotates it. `cos_sin` holds a token's cosines, then its sines.
// `out` may be x. Without norms, and in place, `cos_sin` may cover only the first elements of a head.
using Rope = void(Heads x, HeadNorms norms, Matrix cos_sin, Heads out);
using RopeBackward = void(Heads gradient, Heads x, HeadNorms norms, Matrix cos_sin, Matrix partials);

// An MLP's activation, such as activation(gate) x up. Each row is multiplied by its MoE routing weight, if those are
// given.
using Glu = void(Activation activation, Rows gate_up, const float* routing_weights, Rows out);
// Replaces `gate_up` and `routing_weights` with their gradients.
using GluBackward = void(Activation activation, Rows gradient, Rows gate_up, float* routing_weights);

using GatedProduct = void(Gate gate, Rows gates, Rows x, Rows out);
// Either of the last two may be `gradient` itself, and the first of them may be `gates`.
using GatedProductBackward = void(Gate gate, Rows gradient, Rows gates, Rows x, Rows gates_gradient, Rows x_gradient);

using CausalConv = void(const ConvProblem& problem, Rows out);
// Adds to `weight_gradients`, if given. Each of its rows is a partial sum: of each tap's channels, then of the bias.
using CausalConvBackward = void(const ConvProblem& problem, Rows gradient, Rows x_gradient, Matrix weight_gradients);

// Returns the workspace's size in floats. It reads only the problem's sizes and its spans on the host.
using ScanWorkspace = int64_t(const ScanProblem& problem, bool is_backward);
using Scan = void(const ScanProblem& problem, Heads out, std::span<float> workspace);
using ScanBackward = void(const ScanProblem& problem, const ScanGradients& gradients, std::span<float> workspace);

// Each row of `out` gets the sum of the `count` table rows that its `picks` index. Negative indices are skipped.
using SumPickedRows = void(Rows table, const int64_t* picks, int64_t count, Rows out);

// A student's and a teacher's logits for the same token ids, with each row's log-sum-exp over the whole vocabulary.
struct LogitPair {
  Rows student;
  Rows teacher;
  const float* student_log_sum_exps;
  const float* teacher_log_sum_exps;
  float beta;  // the teacher's share of the mixture that both are compared with
  float log_student_share;
  float log_teacher_share;
};

// A target outside the columns gets a log-prob of 0.
using LogProbs = void(Rows logits, const int64_t* targets, float* log_sum_exps, float* out);
// Replaces the logits with their gradient, (onehot - softmax) times the gradient of the row's log-prob.
using LogProbsBackward = void(Rows logits, const int64_t* targets, const float* log_sum_exps,
                              const float* log_prob_gradients, float softcap);

// Subtracts the columns' share of each row's divergence from `scores`, and adds their slopes to `slope_sums`.
using Divergence = void(LogitPair logits, float* scores, float* slope_sums);
// Replaces the student's logits with their gradient, given that of each row's score.
using DivergenceBackward = void(LogitPair logits, const float* slope_sums, const float* score_gradients, float softcap);

// The embedding's backward: adds row order[i] of `addends` to the table's row sorted[i], unless that is `skipped`. The
// table may have a different dtype.
using AddSortedRows = void(Rows addends, const int64_t* sorted, const int64_t* order, int64_t skipped, Rows table);

using Dropout = void(Rows x, const int64_t* row_keys, uint64_t salt, double rate, Rows out);

// Quantises to fp8 or to rotated int8, with a scale for each row. `codes` is contiguous, and for int8 its rows are
// padded to whole Hadamard blocks.
using EncodeRows = void(Rows values, uint8_t* codes, float* scales);
// These do what their namesakes do, and quantise the result as EncodeRows does, before it leaves the cache.
using RmsNormToFp8 = void(Rows x, Rows branch, NormWeight weight, Rows out, Fp8Rows copy);
using GluToFp8 = void(Activation activation, Rows gate_up, const float* routing_weights, Rows out, Fp8Rows copy);
using GluBackwardToFp8 = void(Activation activation, Rows gradient, Rows gate_up, float* routing_weights, Fp8Rows copy);
// Quantises each column to fp8 and writes it as a row of `codes`, padded with zeros to a multiple of kFp8Multiple. The
// scales are powers of two, so a value's rounding depends on the rest of its column only if it underflows. `largest`
// is workspace, with a zero for each column.
using EncodeColumns = void(Rows values, uint8_t* codes, float* scales, uint32_t* largest);
constexpr int64_t kFp8Multiple = 16;  // of a weight's dimensions, and of the depth of any fp8 product
// out (+)= sums times the scale of their row and of their column.
using ScaleSums = void(const int32_t* sums, int64_t stride, const float* row_scales, const float* column_scales,
                       Rows out, bool accumulate);
// out (+)= x weights^T, with both rotated and quantised to int8 as EncodeRows does.
using Int8Matmul = void(GemmOperand x, GemmOperand weights, Rows out, bool accumulate, float* workspace);

// thin_tiles.h sizes the workspace and the counters. Those must be zeros, and are zeros again afterwards.
using ThinProducts = void(std::span<const ThinProduct> products, float* workspace, uint32_t* counters);
constexpr int kMostThinProducts = 8;

// From here to DecodeWeights, the kernels take a flat array as one long row.
constexpr int64_t kSquareParts = 1024;
using SumOfSquares = void(Rows values, float* parts, float* out);
using AdamW = void(const AdamWStep& step, Rows gradients, const AdamWState& state);
using StochasticRound = void(const float* values, Rows out);
// Fills `out` with the key's random numbers from index `first` on, times `scale`: normal, or uniform in [-1, 1).
using Draw = void(RandomKey key, int64_t first, bool normal, double scale, Rows out);

// These work on whole quantisation blocks. With `residuals`, encoding adds them first and leaves its error in them.
using EncodeBlocks = void(Rows values, int bits, uint8_t* records, uint8_t* residuals);
using DecodeBlocks = void(const uint8_t* records, int bits, Rows values, bool accumulate);
using DecodeWeights = void(const uint8_t* records, QuantType quant_type, Rows values);

// out (+)= x W^T as dot products, straight from the stored weights: for few rows, packing or dequantising them first
// would cost more than the product. x's rows are whole blocks, and `workspace` has a float per element of x.
using MultiplyFewRows = void(Rows x, StoredMatrix weights, Rows out, bool accumulate, float* workspace);
// Returns the most rows that it takes with weights of this type.
using FewRowsLimit = int64_t(QuantType quant_type);
constexpr int64_t kFewRows = 32;
// On a GPU, plain weights are left to cuBLAS.
constexpr int64_t few_rows_on_gpu(QuantType quant_type) {
  return quant_type == QuantType::none ? 0 : 8;
}

// The tiles are on the device, and cover every span. `means` is a workspace of [tokens, heads].
using TiledAttention = void(const AttentionProblem& problem, std::span<const AttentionTile> query_tiles);
using TiledAttentionBackward = void(const AttentionProblem& problem, std::span<const AttentionTile> query_tiles,
                                    std::span<const AttentionTile> key_tiles, const AttentionGradients& gradients,
                                    float* means);

// The head size must be a multiple of 8, or above half of kLargestPagedHead, of 16.
using PagedAttention = void(const PagedProblem& problem);

using SampleTokens = void(const SamplingProblem& problem);

// One device's kernels. An entry is null if the device has no such kernel.
struct Table {
  PartialRows* partial_rows = nullptr;
  RmsNorm* rms_norm = nullptr;
  RmsNormBackward* rms_norm_backward = nullptr;
  Rope* rope = nullptr;
  RopeBackward* rope_backward = nullptr;
  Glu* glu = nullptr;
  GluBackward* glu_backward = nullptr;
  GatedProduct* gated_product = nullptr;
  GatedProductBackward* gated_product_backward = nullptr;
  CausalConv* causal_conv = nullptr;
  CausalConvBackward* causal_conv_backward = nullptr;
  ScanWorkspace* scan_workspace = nullptr;
  Scan* scan = nullptr;
  ScanBackward* scan_backward = nullptr;
  SumPickedRows* sum_picked_rows = nullptr;
  LogProbs* log_probs = nullptr;
  LogProbsBackward* log_probs_backward = nullptr;
  Divergence* divergence = nullptr;
  DivergenceBackward* divergence_backward = nullptr;
  AddSortedRows* add_sorted_rows = nullptr;
  Dropout* dropout = nullptr;
  EncodeRows* encode_fp8_rows = nullptr;
  EncodeColumns* encode_fp8_columns = nullptr;
  RmsNormToFp8* rms_norm_to_fp8 = nullptr;
  GluToFp8* glu_to_fp8 = nullptr;
  GluBackwardToFp8* glu_backward_to_fp8 = nullptr;
  EncodeRows* encode_int8_rows = nullptr;
  ScaleSums* scale_sums = nullptr;
  Int8Matmul* int8_matmul = nullptr;
  ThinProducts* thin_products = nullptr;
  SumOfSquares* sum_of_squares = nullptr;
  AdamW* adamw = nullptr;
  StochasticRound* stochastic_round = nullptr;
  Draw* draw = nullptr;
  EncodeBlocks* encode_blocks = nullptr;
  DecodeBlocks* decode_blocks = nullptr;
  DecodeWeights* decode_weights = nullptr;
  FewRowsLimit* few_rows_limit = nullptr;
  MultiplyFewRows* multiply_few_rows = nullptr;
  TiledAttention* tiled_attention = nullptr;
  TiledAttentionBackward* tiled_attention_backward = nullptr;
  PagedAttention* paged_attention = nullptr;
  SampleTokens* sample_tokens = nullptr;
};

}  // namespace braid::kernels
