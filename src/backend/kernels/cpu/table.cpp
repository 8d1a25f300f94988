#include "backend/kernels/cpu/block_product.h"
#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"

namespace braid::kernels::cpu {

Table table() {
  Int8Matmul* fastest_int8 = int8_matmul;
  if constexpr (kHasOneDnn) {
    if (has_amx()) fastest_int8 = onednn_int8_matmul;
  }
  return {.partial_rows = [](int64_t, int64_t) -> int64_t { return thread_count(); },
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
          .int8_matmul = fastest_int8,
          .sum_of_squares = sum_of_squares,
          .adamw = adamw,
          .stochastic_round = stochastic_round,
          .encode_blocks = encode_blocks,
          .decode_blocks = decode_blocks,
          .decode_weights = decode_weights,
          .few_rows_limit = [](QuantType) { return kFewRows; },
          .multiply_few_rows = multiply_few_rows,
          .paged_attention = paged_attention};
}

}  // namespace braid::kernels::cpu
