#include "backend/ops/kernel_cases.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include "backend/ops/attention.h"
#include "backend/ops/block_codec.h"
#include "backend/ops/draw.h"
#include "backend/ops/dropout.h"
#include "backend/ops/grouped_matmul.h"
#include "backend/ops/log_probs.h"
#include "backend/ops/matmul.h"
#include "backend/ops/norm.h"
#include "backend/ops/optimizer.h"
#include "backend/ops/paged_attention.h"
#include "backend/ops/permute.h"
#include "backend/ops/rows.h"
#include "backend/ops/swiglu.h"
#include "backend/ops/weight_cast.h"
#include "backend/ops/weight_matrix.h"

namespace braid::ops {
namespace {

Outputs try_gemm(CaseInputs& some) {
  const Tensor sums = some.in(DType::f32, {64, 48});
  matmul(some.context, some({40, 64}).t(), some({40, 48}), {sums, true});
  return {sums, matmul(some.context, some({40, 64}), some({48, 64}).t())};
}

Outputs try_fp8_gemm(CaseInputs& some) {
  const Tensor out = some({41, 48});
  rounded_matmul(some.context, some({41, 64}), some({48, 64}).t(), {out});
  return {out};
}

// Heads lie as in a fused projection's output. A model that normalises them has dense queries and keys.
void attend_both_ways(CaseInputs& some, const AttentionMask& mask, int64_t size, bool normalised, Outputs& outputs) {
  const AttentionSpan& last = mask.spans.back();
  const int64_t queries = last.query_begin + last.queries;
  const auto some_qkv = [&] {
    const Tensor all = some({last.key_begin + last.keys, 10, size});
    return Qkv{all.narrow(0, 0, queries).narrow(1, 0, 6), all.narrow(1, 6, 2), all.narrow(1, 8, 2)};
  };
  Qkv qkv = some_qkv();
  if (normalised) qkv = {qkv.q.contiguous(), qkv.k.contiguous(), qkv.v};
  const Qkv gradients = some_qkv();
  const Attended attended = attention(some.context, qkv, mask);
  attention_backward(some.context, qkv, mask, attended, some({queries, 6, size}), gradients);
  outputs.insert(outputs.end(), {attended.out, gradients.q, gradients.k, gradients.v});
}

// Every score is near -128, so exp(-logsumexp) overflows fp32. At a length of 64 mod 128, some releases of cuDNN
// multiply that by a tile's padding on Hopper, and give NaN. Real models have such heads.
void attend_with_low_scores(CaseInputs& some, Outputs& outputs) {
  const AttentionSpan span{0, 320, 0, 320};
  const auto some_heads = [&] { return some({span.queries, 2, 64}); };
  const Qkv qkv{some_heads(), some_heads(), some_heads()};
  qkv.q.select(2, 0).fill_(-1024);
  qkv.k.select(2, 0).fill_(1);
  const Qkv gradients{some_heads(), some_heads(), some_heads()};
  const Attended attended = attention(some.context, qkv, {{&span, 1}});
  attention_backward(some.context, qkv, {{&span, 1}}, attended, some_heads(), gradients);
  outputs.insert(outputs.end(), {attended.out, gradients.q, gradients.k, gradients.v});
}

Outputs try_attention(CaseInputs& some) {
  const std::vector<AttentionSpan> plain{
      {0, 9, 0, 9}, {9, 1, 9, 1}, {10, 7, 10, 7}, {17, 260, 17, 260}, {277, 3, 277, 3}};
  const std::vector<AttentionSpan> prefixed{{0, 40, 0, 40}, {40, 260, 40, 300}};
  Outputs outputs;
  attend_both_ways(some, {plain}, 128, false, outputs);
  attend_both_ways(some, {prefixed}, 64, true, outputs);
  attend_both_ways(some, {plain, 7}, 64, false, outputs);
  attend_both_ways(some, {prefixed, 7}, 64, true, outputs);
  attend_with_low_scores(some, outputs);
  return outputs;
}

Outputs try_paged_attention(CaseInputs& some) {
  const Tensor pages = some.indices(12, 7).to(at::kInt).view({3, 4});
  const Tensor positions = some.indices(3, 11) * 6;
  Outputs outputs;
  for (const int64_t size : {64, 128}) {
    const KeyValueCache cache{some({7 * kPageTokens, 2, size}), some({7 * kPageTokens, 2, size})};
    outputs.push_back(paged_attention(some.context, some({3, 6, size}), cache, pages, positions, size == 64 ? 20 : 0));
  }
  return outputs;
}

Outputs try_few_rows(CaseInputs& some) {
  return {matmul(some.context, some({5, 128}), some({50, 128}).t())};
}

Outputs try_rms_norm(CaseInputs& some) {
  const Outputs rows{some({9, 320}), some({9, 320}), some({9, 320}), some.in(DType::f32, {320})};
  const NormWeight weight{some({320}), 1e-5};
  rms_norm_backward(some.context, rows[2], rows[0], weight, {rows[3]}, rows[1]);
  return {rms_norm(some.context, rows[0], weight, rows[1]), rows[1], rows[2], rows[3]};
}

Outputs try_rope(CaseInputs& some) {
  const Outputs given{some({9, 3, 64}), some({9, 3, 64}), some.in(DType::f32, {9, 64}), some.in(DType::f32, {64})};
  const NormWeight weight{some({64}), 1e-5};
  rope_backward(some.context, given[1], given[0], given[2], weight, {given[3]});
  return {rope(some.context, given[0], given[2], weight), given[1], given[3]};
}

Outputs try_swiglu(CaseInputs& some) {
  const Tensor gate_up = some({9, 640});
  const Tensor routing_weights = some.in(DType::f32, {9, 1});
  const Outputs out{swiglu(some.context, gate_up), swiglu(some.context, gate_up, routing_weights)};
  swiglu_backward(some.context, some({9, 320}), gate_up, routing_weights);
  return {out[0], out[1], gate_up, routing_weights};
}

Outputs try_permute(CaseInputs& some) {
  const Permutation order = permute(some.context, some.indices(27, 4).view({9, 3}), 3, 27, 2);
  const Tensor spread = sum_picked_rows(some.context, some({9, 320}), order.token_of_row);
  return {spread, sum_picked_rows(some.context, spread, order.row_of_choice)};
}

// Every second group has no rows, and the others have odd numbers.
Outputs try_grouped_gemm(CaseInputs& some) {
  const Tensor ends = permute(some.context, (some.indices(21, 3) * 2).unsqueeze(1), 6, 21).ends;
  const RowGroups groups{ends, {some.context, ends}};
  const WeightMatrix stacked{some({288, 64}), QuantType::none, 288, 64};
  const Outputs outputs{some({21, 48}), some({21, 64})};
  grouped_forward(some.context, groups, stacked, some({21, 64}), {outputs[0]});
  grouped_backward(some.context, groups, stacked, some({21, 48}), {outputs[1], true});
  return outputs;
}

Outputs try_cross_entropy(CaseInputs& some) {
  const Tensor logits = some({9, 3200});
  const Tensor targets = some.indices(9, 3200);
  const LogProbs scores = log_probs(some.context, logits, targets);
  log_probs_backward(some.context, logits, targets, scores.log_sum_exps, some.in(DType::f32, {9}));
  return {scores.of_targets, logits};
}

Outputs try_embedding_backward(CaseInputs& some) {
  const Tensor table = some.in(DType::f32, {7, 320});
  scatter_rows(some.context, some({20, 320}), some.indices(20, 7), {table, true}, 3);
  return {table};
}

Outputs try_dropout(CaseInputs& some) {
  return {dropout(some.context, some({9, 320}), some.indices(9, 100), 1, 0.3)};
}

Outputs try_adamw(CaseInputs& some) {
  constexpr int64_t kCount = 640;
  Context& context = some.context;
  Outputs outputs{some.in(DType::f32, {1})};
  sum_of_squares(context, some.in(DType::f32, {10 * kCount}), outputs[0][0]);
  for (const MomentType type : {MomentType::f32, MomentType::bf16, MomentType::int8}) {
    const AdamWState state{some.in(DType::f32, {kCount}), Moment(context, Moment::first, type, kCount),
                           Moment(context, Moment::second, type, kCount), some.in(DType::bf16, {kCount})};
    // The second step reads what the first stored.
    for (int step = 0; step < 2; ++step)
      adamw(context, {1, 1, 0.1F, 0.9F, 0.1F, 1, 1, 1e-8F}, some.in(DType::f32, {kCount}), state);
    outputs.insert(outputs.end(), {state.weights, state.rounded});
  }
  return outputs;
}

Outputs try_stochastic_round(CaseInputs& some) {
  const Tensor rounded = some.in(DType::bf16, {640});
  const WeightCast cast(some.context);
  cast(some.in(DType::f32, {640}), rounded);
  return {rounded};
}

Outputs try_random_weights(CaseInputs& some) {
  const Tensor values = some({640});
  draw(some.context, RandomKey(0), 5, Distribution::normal, 0.02, values);
  return {values};
}

Outputs try_quantisers(CaseInputs& some) {
  Outputs outputs;
  for (const int bits : {8, 4}) {
    const BlockCodec codec(some.context, bits);
    const Tensor records = some.context.empty({codec.bytes(640)}, at::kByte);
    codec.encode(some.in(DType::f32, {640}), records, some.context.zeros({BlockCodec::residual_bytes(640)}, at::kByte));
    codec.decode(records, {outputs.emplace_back(some({640})), true});
  }
  return outputs;
}

Outputs try_quantised_weights(CaseInputs& some) {
  Outputs outputs;
  for (const QuantType quant_type : {QuantType::nf4, QuantType::int8, QuantType::fp8})
    decode_weights(some.context, quant_type, encode_weights(quant_type, some.in(DType::f32, {640})),
                   outputs.emplace_back(some({640})));
  return outputs;
}

template <auto... kMembers>
constexpr KernelCase case_of(const char* name, Outputs (*compute)(CaseInputs&), double tolerance = 0) {
  return {name, compute,
          [](KernelSet& from, KernelSet& to) {
            return (static_cast<bool>(to.*kMembers = std::exchange(from.*kMembers, {})) && ...);
          },
          tolerance};
}

constexpr std::array kCases{
    case_of<&KernelSet::onednn_gemm>("gemm", try_gemm),
    case_of<&KernelSet::device_gemm>("gemm", try_gemm),
    case_of<&KernelSet::grouped_gemm>("grouped_gemm", try_grouped_gemm),
    case_of<&KernelSet::encode_rows>("fp8_gemm", try_fp8_gemm, 0.05),
    case_of<&KernelSet::cpu_attention>("attention", try_attention),
    case_of<&KernelSet::cudnn_attention>("cudnn_attention", try_attention),
    case_of<&KernelSet::flash_attention>("flash_attention", try_attention),
    case_of<&KernelSet::efficient_attention>("efficient_attention", try_attention),
    case_of<&KernelSet::paged_attention>("paged_attention", try_paged_attention),
    case_of<&KernelSet::multiply_few_rows>("few_rows", try_few_rows),
    case_of<&KernelSet::rms_norm, &KernelSet::rms_norm_backward>("rms_norm", try_rms_norm),
    case_of<&KernelSet::rope, &KernelSet::rope_backward>("rope", try_rope),
    case_of<&KernelSet::swiglu, &KernelSet::swiglu_backward>("swiglu", try_swiglu),
    case_of<&KernelSet::sum_picked_rows>("permute", try_permute),
    case_of<&KernelSet::log_probs, &KernelSet::log_probs_backward>("cross_entropy", try_cross_entropy),
    case_of<&KernelSet::add_sorted_rows>("embedding_backward", try_embedding_backward),
    case_of<&KernelSet::dropout>("dropout", try_dropout),
    case_of<&KernelSet::adamw, &KernelSet::sum_of_squares>("adamw", try_adamw, 0.01),
    case_of<&KernelSet::stochastic_round>("stochastic_round", try_stochastic_round),
    case_of<&KernelSet::draw>("random_weights", try_random_weights),
    case_of<&KernelSet::encode_blocks, &KernelSet::decode_blocks>("quantisers", try_quantisers, 0.01),
    case_of<&KernelSet::decode_weights>("quantised_weights", try_quantised_weights, 0.01),
};

}  // namespace

Tensor CaseInputs::in(DType type, at::IntArrayRef shape) {
  const Tensor values = at::empty({c10::multiply_integers(shape)}, at::kFloat);
  draw(Context(c10::kCPU, KernelChoice::portable), RandomKey(++drawn_), 0, Distribution::uniform, 2, values);
  return values.view(shape).to(scalar_type(type)).to(context.device());
}

Tensor CaseInputs::indices(int64_t count, int64_t below) const {
  return (at::arange(count, at::kLong) * 5 % below).to(context.device());
}

std::span<const KernelCase> kernel_cases() {
  return kCases;
}

}  // namespace braid::ops
