#pragma once

#include "backend/kernels/table.h"

namespace braid::kernels::cpu {

RmsNorm rms_norm;
RmsNormBackward rms_norm_backward;
Rope rope;
RopeBackward rope_backward;
Glu glu;
GluBackward glu_backward;
GatedProduct gated_product;
GatedProductBackward gated_product_backward;
CausalConv causal_conv;
CausalConvBackward causal_conv_backward;
ScanWorkspace scan_workspace;
Scan scan;
ScanBackward scan_backward;
SumPickedRows sum_picked_rows;
LogProbs log_probs;
LogProbsBackward log_probs_backward;
Divergence divergence;
DivergenceBackward divergence_backward;
AddSortedRows add_sorted_rows;
Dropout dropout;
Int8Matmul int8_matmul;
Int8Matmul onednn_int8_matmul;  // for a CPU with AMX; it is exact on any with VNNI
SumOfSquares sum_of_squares;
AdamW adamw;
StochasticRound stochastic_round;
EncodeBlocks encode_blocks;
DecodeBlocks decode_blocks;
DecodeWeights decode_weights;
DecodeWeights decode_ggml_weights;  // decode_weights() passes ggml's types on to this
MultiplyFewRows multiply_few_rows;
PagedAttention paged_attention;

// Returns the table of the kernels above.
Table table();

// This is the portable implementation, and so not in the table.
SampleTokens sample_tokens;

// Workspaces are counted in floats.
int64_t int8_matmul_workspace(int64_t rows, int64_t inputs, int64_t outputs);
int64_t attention_workspace(int64_t head_size);
void attention(const AttentionProblem& problem, float* workspace);
int64_t attention_backward_workspace(int64_t keys, int64_t kv_heads, int64_t head_size);
void attention_backward(const AttentionProblem& problem, const AttentionGradients& gradients, float* workspace);

}  // namespace braid::kernels::cpu
