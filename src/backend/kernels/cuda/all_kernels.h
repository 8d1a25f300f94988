#pragma once

#include "backend/kernels/cuda/causal_conv.h"
#include "backend/kernels/cuda/divergence.h"
#include "backend/kernels/cuda/embedding.h"
#include "backend/kernels/cuda/few_rows.h"
#include "backend/kernels/cuda/fp8_columns.h"
#include "backend/kernels/cuda/glu.h"
#include "backend/kernels/cuda/int8_rows.h"
#include "backend/kernels/cuda/log_probs.h"
#include "backend/kernels/cuda/optimizer.h"
#include "backend/kernels/cuda/paged_attention.h"
#include "backend/kernels/cuda/picked_rows.h"
#include "backend/kernels/cuda/quantisers.h"
#include "backend/kernels/cuda/random.h"
#include "backend/kernels/cuda/rope.h"
#include "backend/kernels/cuda/sampling.h"
#include "backend/kernels/cuda/scan_backward.h"
#include "backend/kernels/cuda/thin_products.h"
#include "backend/kernels/cuda/tiled_attention.h"

namespace braid::kernels::cuda {

constexpr Table kAllKernels{.partial_rows = partial_rows,
                            .rms_norm = rms_norm,
                            .rms_norm_backward = rms_norm_backward,
                            .rope = rope,
                            .rope_backward = rope_backward,
                            .glu = glu,
                            .glu_backward = glu_backward,
                            .gated_product = gated_product,
                            .gated_product_backward = gated_product_backward,
                            .causal_conv = causal_conv,
                            .causal_conv_backward = causal_conv_backward,
                            .scan_workspace = scan_workspace,
                            .scan = scan,
                            .scan_backward = scan_backward,
                            .sum_picked_rows = sum_picked_rows,
                            .log_probs = log_probs,
                            .log_probs_backward = log_probs_backward,
                            .divergence = divergence,
                            .divergence_backward = divergence_backward,
                            .add_sorted_rows = add_sorted_rows,
                            .dropout = dropout,
                            .encode_fp8_rows = encode_fp8_rows,
                            .encode_fp8_columns = encode_fp8_columns,
                            .rms_norm_to_fp8 = rms_norm_to_fp8,
                            .glu_to_fp8 = glu_to_fp8,
                            .glu_backward_to_fp8 = glu_backward_to_fp8,
                            .encode_int8_rows = encode_int8_rows,
                            .scale_sums = scale_sums,
                            .thin_products = thin_products,
                            .sum_of_squares = sum_of_squares,
                            .adamw = adamw,
                            .stochastic_round = stochastic_round,
                            .draw = draw,
                            .encode_blocks = encode_blocks,
                            .decode_blocks = decode_blocks,
                            .decode_weights = decode_weights,
                            .few_rows_limit = few_rows_on_gpu,
                            .multiply_few_rows = multiply_few_rows,
                            .tiled_attention = tiled_attention,
                            .tiled_attention_backward = tiled_attention_backward,
                            .paged_attention = paged_attention,
                            .sample_tokens = sample_tokens};

}  // namespace braid::kernels::cuda
