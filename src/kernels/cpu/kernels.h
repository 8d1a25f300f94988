#pragma once

#include <span>

#include "kernels/views.h"

// The fused CPU kernels. None allocates: each is handed its workspace. Their meaning is that of the portable forms in
// ops/, which they are tested against.
namespace braid::kernels::cpu {

// With `branch`, first adds x to it and normalises that sum.
void rms_norm(Rows x, Rows branch, NormWeight weight, Rows out);

// Replaces `gradient` with the input's, plus `residual` if given. Adds each thread's share of the weight's gradient to
// its row of `partials`, if given.
void rms_norm_backward(Rows gradient, Rows x, NormWeight weight, Rows residual, Matrix partials);

// Normalises each head if there is a weight, then rotates it. `angles` holds a token's cosines, then its sines.
// `out` may be x.
void rope(Heads x, NormWeight weight, Matrix angles, Heads out);
void rope_backward(Heads gradient, Heads x, NormWeight weight, Matrix angles, Matrix partials);

void swiglu(Rows gate_up, Rows out);
// Replaces `gate_up` with its gradient.
void swiglu_backward(Rows gradient, Rows gate_up);

void log_probs(Rows logits, const int64_t* targets, float* log_sums, float* out);
// Replaces the logits with coefficient x (onehot - softmax).
void log_probs_backward(Rows logits, const int64_t* targets, const float* log_sums, const float* coefficients);

void dropout(Rows x, const int64_t* row_keys, uint64_t salt, double rate, Rows out);

// These take one long row.
double sum_of_squares(Rows values);
void adamw(const AdamWStep& step, Rows gradients, float* weights, float* first, float* second);

// These take one long row of whole blocks. With `residuals`, encoding first adds them, and leaves its error in them.
void encode_blocks(Rows values, int bits, uint8_t* records, uint8_t* residuals);
void decode_blocks(const uint8_t* records, int bits, Rows values, bool accumulate);

struct AttentionProblem {
  Heads q;
  Heads k;
  Heads v;
  Heads out;
  Matrix log_sums;  // [tokens, heads]
  std::span<const AttentionSpan> spans;
  int64_t window;  // 0 for none
};

struct AttentionGradients {
  Heads out;
  Heads q;
  Heads k;
  Heads v;
};

// Workspaces are counted in floats.
int64_t attention_workspace(int64_t head_size);
void attention(const AttentionProblem& problem, float* workspace);
int64_t attention_backward_workspace(int64_t keys, int64_t kv_heads, int64_t head_size);
void attention_backward(const AttentionProblem& problem, const AttentionGradients& gradients, float* workspace);

}  // namespace braid::kernels::cpu
