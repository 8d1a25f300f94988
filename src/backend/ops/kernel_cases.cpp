#include "backend/ops/kernel_cases.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include "backend/ops/attention.h"
#include "backend/ops/block_codec.h"
#include "backend/ops/causal_conv.h"
#include "backend/ops/divergence.h"
#include "backend/ops/draw.h"
#include "backend/ops/dropout.h"
#include "backend/ops/glu.h"
#include "backend/ops/grouped_matmul.h"
#include "backend/ops/log_probs.h"
#include "backend/ops/lossy_matmul.h"
#include "backend/ops/matmul.h"
#include "backend/ops/norm.h"
#include "backend/ops/optimizer.h"
#include "backend/ops/paged_attention.h"
#include "backend/ops/permute.h"
#include "backend/ops/rows.h"
#include "backend/ops/sampling.h"
#include "backend/ops/scan.h"
#include "backend/ops/weight_cast.h"
#include "backend/ops/weight_matrix.h"

namespace braid::ops {
namespace {

Outputs try_gemm(CaseInputs& inputs) {
  const Tensor sums = inputs.random(DType::f32, {64, 48});
  matmul(inputs.context, inputs({40, 64}).t(), inputs({40, 48}), {sums, true});
  const Tensor biased = inputs({40, 48});
  const WeightMatrix weight{inputs({48, 64}), QuantType::none, 48, 64};
  const Tensor x = inputs({40, 64});
  weight.forward_with_bias(inputs.context, x, inputs({48}), biased);
  return {sums, biased, matmul(inputs.context, x, weight.stored.t())};
}

// These are an adapter's kinds of product. The last is split along its depth, and its second run reuses the counters.
Outputs try_thin_products(CaseInputs& inputs) {
  const Outputs outputs{inputs({70, 72}), inputs({70, 16}), inputs.random(DType::f32, {72, 16})};
  const std::array products{Product{inputs({70, 16}), inputs({72, 16}).t(), {outputs[0]}},
                            Product{inputs({70, 72}), inputs({72, 16}), {outputs[1]}, 2},
                            Product{inputs({530, 72}).t(), inputs({530, 16}), {outputs[2], true}}};
  for (int run = 0; run < 2; ++run) multiply_thin(inputs.context, products);
  return outputs;
}

Outputs try_fp8_activations(CaseInputs& inputs) {
  const Tensor gate_up = inputs({9, 640});
  std::array<Fp8Copy, 3> copies;
  Outputs outputs{rms_norm(inputs.context, gate_up, {inputs({640}), 1e-5}, {}, copies.data()),
                  glu(inputs.context, Activation::silu, gate_up, {}, &copies[1]), gate_up};
  glu_backward(inputs.context, Activation::silu, inputs({9, 320}), gate_up, {}, &copies[2]);
  for (size_t i = 0; i < copies.size(); ++i) {
    const auto& [codes, scales] = copies[i].rows;
    if (codes.defined()) outputs[i] = codes.cpu().to(at::kFloat) * scales.cpu().unsqueeze(1);
  }
  return outputs;
}

// These are a layer's three products: forward, and the gradients of its input and of its weight.
Outputs try_fp8_gemm(CaseInputs& inputs) {
  const Outputs outputs{inputs({41, 48}), inputs({41, 64}), inputs.random(DType::f32, {48, 64})};
  fp8_matmul(inputs.context, inputs({41, 64}), inputs({48, 64}).t(), {outputs[0]});
  fp8_matmul(inputs.context, inputs({41, 48}), inputs({48, 64}), {outputs[1]});
  fp8_matmul(inputs.context, inputs({41, 48}).t(), inputs({41, 64}), {outputs[2], true});
  return outputs;
}

// The weights are read in both orientations, as in forward and backward.
Outputs try_int8_gemm(CaseInputs& inputs) {
  const Tensor weights = inputs({50, 72});
  const Outputs outputs{inputs({41, 50}), inputs({41, 72})};
  int8_matmul(inputs.context, inputs({41, 72}), weights.t(), {outputs[0]});
  int8_matmul(inputs.context, inputs({41, 50}), weights, {outputs[1], true});
  return outputs;
}

// Heads are laid out as in a fused QKV projection's output. A model with QK norm has contiguous queries and keys.
void attend_forward_and_backward(CaseInputs& inputs, const AttentionMask& mask, int64_t size, bool normalised,
                                 Outputs& outputs) {
  const AttentionSpan& last = mask.spans.back();
  const int64_t queries = last.query_begin + last.queries;
  const auto random_qkv = [&] {
    const Tensor all = inputs({last.key_begin + last.keys, 10, size});
    return Qkv{all.narrow(0, 0, queries).narrow(1, 0, 6), all.narrow(1, 6, 2), all.narrow(1, 8, 2)};
  };
  Qkv qkv = random_qkv();
  if (normalised) qkv = {qkv.q.contiguous(), qkv.k.contiguous(), qkv.v};
  const Qkv gradients = random_qkv();
  const AttentionOutput attended = attention(inputs.context, qkv, mask);
  attention_backward(inputs.context, qkv, mask, attended, inputs({queries, 6, size}), gradients);
  outputs.insert(outputs.end(), {attended.out, gradients.q, gradients.k, gradients.v});
}

// Every score is near -128, so exp(-logsumexp) overflows fp32. At a length of 64 mod 128, some releases of cuDNN
// multiply that by a tile's padding on Hopper, and give NaN. Real models have such heads.
void attend_with_low_scores(CaseInputs& inputs, Outputs& outputs) {
  const AttentionSpan span{0, 320, 0, 320};
  const auto random_heads = [&] { return inputs({span.queries, 2, 64}); };
  const Qkv qkv{random_heads(), random_heads(), random_heads()};
  qkv.q.select(2, 0).fill_(-1024);
  qkv.k.select(2, 0).fill_(1);
  const Qkv gradients{random_heads(), random_heads(), random_heads()};
  const AttentionOutput attended = attention(inputs.context, qkv, {{&span, 1}});
  attention_backward(inputs.context, qkv, {{&span, 1}}, attended, random_heads(), gradients);
  outputs.insert(outputs.end(), {attended.out, gradients.q, gradients.k, gradients.v});
}

// Each kernel lays out its log-sum-exps in its own way, and the sinks correct them in place.
void attend_with_sinks(CaseInputs& inputs, const AttentionMask& mask, Outputs& outputs) {
  const int64_t tokens = mask.spans.back().query_begin + mask.spans.back().queries;
  const auto random_qkv = [&] {
    return Qkv{inputs({tokens, 6, 64}), inputs({tokens, 2, 64}), inputs({tokens, 2, 64}),
               inputs.random(DType::f32, {6}) * 3};
  };
  const Qkv qkv = random_qkv();
  const Qkv gradients = random_qkv();
  const AttentionOutput attended = attention(inputs.context, qkv, mask);
  attention_backward(inputs.context, qkv, mask, attended, inputs({tokens, 6, 64}), gradients);
  outputs.insert(outputs.end(), {attended.out, gradients.q, gradients.k, gradients.v, gradients.sinks});
}

Outputs try_attention(CaseInputs& inputs) {
  const std::vector<AttentionSpan> plain{
      {0, 9, 0, 9}, {9, 1, 9, 1}, {10, 7, 10, 7}, {17, 260, 17, 260}, {277, 3, 277, 3}};
  const std::vector<AttentionSpan> prefixed{{0, 40, 0, 40}, {40, 260, 40, 300}};
  Outputs outputs;
  attend_forward_and_backward(inputs, {plain}, 128, false, outputs);
  attend_forward_and_backward(inputs, {prefixed}, 64, true, outputs);
  attend_forward_and_backward(inputs, {plain, {.window = 7, .scale = 0.1}}, 64, false, outputs);
  attend_forward_and_backward(inputs, {prefixed, {.window = 7}}, 64, true, outputs);
  attend_forward_and_backward(inputs, {std::span(plain).first(3)}, 256, true, outputs);
  attend_forward_and_backward(inputs, {std::span(plain).first(3)}, 512, true, outputs);
  attend_forward_and_backward(inputs, {plain, {.sight = Sight::all}}, 72, false, outputs);
  attend_with_low_scores(inputs, outputs);
  attend_with_sinks(inputs, {plain}, outputs);
  attend_with_sinks(inputs, {plain, {.window = 7}}, outputs);
  return outputs;
}

// These are the masks that only this kernel takes on a GPU. The first 80 tokens are two images.
Outputs try_tiled_attention(CaseInputs& inputs) {
  const std::vector<AttentionSpan> spans{{0, 90, 0, 90}, {90, 3, 90, 70}};
  std::vector<int64_t> ahead(93);
  for (int64_t token = 0; token < 80; ++token) ahead[token] = 39 - token % 40;
  Outputs outputs;
  attend_forward_and_backward(inputs, {spans, {.window = 7, .softcap = 3}}, 72, false, outputs);
  attend_forward_and_backward(inputs, {.spans = spans, .ahead = inputs.context.upload(ahead)}, 16, true, outputs);
  return outputs;
}

Outputs try_paged_attention(CaseInputs& inputs) {
  const Tensor pages = inputs.indices(12, 7).to(at::kInt).view({3, 4});
  const Tensor positions = inputs.indices(3, 11) * 6;
  Outputs outputs;
  for (const int64_t size : {64, 128, 512}) {
    const KeyValueCache cache{inputs({7 * kPageTokens, 2, size}), inputs({7 * kPageTokens, 2, size})};
    const AttentionScores scores = size == 64 ? AttentionScores{.window = 20, .softcap = 3} : AttentionScores();
    const Tensor sinks = size == 128 ? inputs.random(DType::f32, {6}) * 3 : Tensor();
    outputs.push_back(paged_attention(inputs.context, inputs({3, 6, size}), cache, pages, positions, scores, sinks));
  }
  return outputs;
}

Outputs try_few_rows(CaseInputs& inputs) {
  const WeightMatrix quantised{encode_weights(QuantType::nf4, inputs.random(DType::f32, {50L * 128})), QuantType::nf4,
                               50, 128};
  const Tensor out = inputs({5, 50});
  quantised.forward(inputs.context, inputs({5, 128}), {out});
  return {out, matmul(inputs.context, inputs({5, 128}), inputs({50, 128}).t())};
}

// The ids are a result of their own, or they would hide an error in the log-probs.
Outputs try_sampling(CaseInputs& inputs) {
  const std::vector<kernels::LogitAdjustment> adjustments{{.id = 700, .bias = 9, .repetition_penalty = 2}};
  const std::vector<kernels::SamplingRule> rules{
      {.adjustments = 1, .likeliest = 0},
      {.random = RandomKey(1), .temperature = 1, .likeliest = 2},
      {.random = RandomKey(2), .temperature = 0.1, .top_k = 50, .top_p = 0.8, .min_p = 0.01}};
  const Tensor results = sample_tokens(inputs.context, inputs({3, 900}), rules, adjustments);
  return {results.slice(1, 0, 1), results.slice(1, 1, 3), results.slice(1, 3)};
}

Outputs try_rms_norm(CaseInputs& inputs) {
  const Outputs rows{inputs({9, 320}), inputs({9, 320}), inputs({9, 320}), inputs.random(DType::f32, {320})};
  const NormWeight weight{inputs({320}), 1e-5, 1};
  rms_norm_backward(inputs.context, rows[2], rows[0], weight, {rows[3]}, rows[1]);
  return {rms_norm(inputs.context, rows[0], weight, rows[1]), rows[1], rows[2], rows[3]};
}

Outputs try_rope(CaseInputs& inputs) {
  const Outputs given{inputs({9, 3, 64}), inputs({9, 3, 64}), inputs.random(DType::f32, {9, 64}),
                      inputs.random(DType::f32, {2, 64})};
  const HeadNorms norms{{NormWeight{inputs({64}), 1e-5}, NormWeight{inputs({64}), 1e-5}}, 2};
  rope_backward(inputs.context, given[1], given[0], given[2], norms, {{{given[3][0]}, {given[3][1]}}});
  return {rope(inputs.context, given[0], given[2], norms), given[1], given[3]};
}

Outputs try_glu(CaseInputs& inputs) {
  const Tensor gate_up = inputs({9, 640});
  const Tensor routing_weights = inputs.random(DType::f32, {9, 1});
  const Activation clamped(Activation::clamped_swiglu, 1.7, 0.5);
  const Tensor alternating = inputs({9, 640});
  const Outputs out{glu(inputs.context, Activation::gelu_tanh, gate_up),
                    glu(inputs.context, Activation::silu, gate_up, routing_weights),
                    glu(inputs.context, Activation::squared_relu, gate_up),
                    glu(inputs.context, Activation::ungated_gelu_tanh, gate_up),
                    glu(inputs.context, clamped, alternating)};
  glu_backward(inputs.context, clamped, inputs({9, 320}), alternating);
  glu_backward(inputs.context, Activation::silu, inputs({9, 320}), gate_up, routing_weights);
  return {out[0], out[1], out[2], out[3], gate_up, routing_weights, alternating};
}

Outputs try_permute(CaseInputs& inputs) {
  const Permutation order = permute(inputs.context, inputs.indices(27, 4).view({9, 3}), 3, 27, 2);
  const Tensor spread = sum_picked_rows(inputs.context, inputs({9, 320}), order.token_of_row);
  return {spread, sum_picked_rows(inputs.context, spread, order.row_of_choice)};
}

// Every second group has no rows, and the others have an odd number of them.
Outputs try_grouped_gemm(CaseInputs& inputs) {
  const Tensor ends = permute(inputs.context, (inputs.indices(21, 3) * 2).unsqueeze(1), 6, 21).ends;
  const RowGroups groups{ends, {inputs.context, ends}};
  const WeightMatrix stacked{inputs({288, 64}), QuantType::none, 288, 64};
  const Outputs outputs{inputs({21, 48}), inputs({21, 64}), inputs.random(DType::f32, {288, 64})};
  grouped_weight_gradient(inputs.context, groups, inputs({21, 48}), inputs({21, 64}), {outputs[2], true});
  grouped_forward(inputs.context, groups, stacked, inputs({21, 64}), {outputs[0]});
  grouped_backward(inputs.context, groups, stacked, inputs({21, 48}), {outputs[1], true});
  return outputs;
}

Outputs try_cross_entropy(CaseInputs& inputs) {
  const Tensor logits = inputs({9, 3200});
  const Tensor targets = inputs.indices(9, 3200);
  const LogProbs scores = log_probs(inputs.context, logits, targets);
  log_probs_backward(inputs.context, logits, targets, scores.log_sum_exps, inputs.random(DType::f32, {9}));
  return {scores.of_targets, logits};
}

Outputs try_divergence(CaseInputs& inputs) {
  const Tensor student = inputs({9, 3200});
  const Tensor teacher = inputs({9, 3200});
  const auto log_sum_exps = [](const Tensor& logits) { return logits.to(at::kFloat).logsumexp(1); };
  const Divergences sums = start_divergences(inputs.context, 0.3, log_sum_exps(student), log_sum_exps(teacher));
  add_to_divergences(inputs.context, student, teacher, sums);
  // Scaled up as a loss scale would, since these gradients are too small for fp16.
  divergences_backward(inputs.context, student, teacher, sums, inputs.random(DType::f32, {9}) * 1024);
  return {sums.scores, student};
}

Outputs try_embedding_backward(CaseInputs& inputs) {
  const Tensor table = inputs.random(DType::f32, {7, 320});
  scatter_rows(inputs.context, inputs({20, 320}), inputs.indices(20, 7), {table, true}, 3);
  return {table};
}

Outputs try_dropout(CaseInputs& inputs) {
  return {dropout(inputs.context, inputs({9, 320}), inputs.indices(9, 100), 1, 0.3)};
}

Outputs try_adamw(CaseInputs& inputs) {
  constexpr int64_t kCount = 640;
  const kernels::AdamWStep hyperparameters{.gradient_scale = 1,
                                           .keep = 1,
                                           .one_minus_beta1 = 0.1F,
                                           .beta2 = 0.9F,
                                           .one_minus_beta2 = 0.1F,
                                           .step_size = 1,
                                           .inverse_root_bias = 1,
                                           .epsilon = 1e-8F,
                                           .dither = 0};
  Context& context = inputs.context;
  Outputs outputs{inputs.random(DType::f32, {1})};
  sum_of_squares(context, inputs.random(DType::f32, {10 * kCount}), outputs[0][0]);
  for (const MomentType type : {MomentType::f32, MomentType::bf16, MomentType::int8}) {
    const AdamWState state{inputs.random(DType::f32, {kCount}), Moment(context, Moment::first, type, kCount),
                           Moment(context, Moment::second, type, kCount), inputs.random(DType::bf16, {kCount})};
    // The second step reads what the first stored.
    for (int step = 0; step < 2; ++step) adamw(context, hyperparameters, inputs.random(DType::f32, {kCount}), state);
    outputs.insert(outputs.end(), {state.weights, state.rounded});
  }
  return outputs;
}

Outputs try_stochastic_round(CaseInputs& inputs) {
  const Tensor rounded = inputs.random(DType::bf16, {640});
  const WeightCast cast(inputs.context);
  cast(inputs.random(DType::f32, {640}), rounded);
  return {rounded};
}

Outputs try_random_weights(CaseInputs& inputs) {
  const Tensor values = inputs({640});
  draw(inputs.context, RandomKey(0), 5, Distribution::normal, 0.02, values);
  return {values};
}

Outputs try_quantisers(CaseInputs& inputs) {
  Outputs outputs;
  for (const int bits : {8, 4}) {
    const BlockCodec codec(inputs.context, bits);
    const Tensor records = inputs.context.empty({codec.bytes(640)}, at::kByte);
    codec.encode(inputs.random(DType::f32, {640}), records,
                 inputs.context.zeros({BlockCodec::residual_bytes(640)}, at::kByte));
    outputs.push_back(inputs({640}));
    codec.decode(records, {outputs.back(), true});
  }
  return outputs;
}

Outputs try_quantised_weights(CaseInputs& inputs) {
  Outputs outputs;
  for (const QuantType quant_type : {QuantType::nf4, QuantType::int8, QuantType::fp8})
    decode_weights(inputs.context, quant_type, encode_weights(quant_type, inputs.random(DType::f32, {640})),
                   outputs.emplace_back(inputs({640})));
  // With these bits clear, any two bytes are a small, finite fp16 scale.
  const Tensor bytes = (inputs.indices(544, 256) * 37).bitwise_and(0b1001'1111).to(at::kByte);
  using enum QuantType;
  for (const QuantType quant_type : {q4_0, q4_1, q5_0, q5_1, q8_0, q4_k, q5_k, q6_k})
    decode_weights(inputs.context, quant_type, bytes, outputs.emplace_back(inputs({512})));
  // An MXFP4 block's first byte is its exponent.
  const Tensor blocks = bytes.narrow(0, 0, 16 * 17L).clone();
  blocks.slice(0, 0, {}, 17).bitwise_and_(3).add_(124);
  decode_weights(inputs.context, mxfp4, blocks, outputs.emplace_back(inputs({512})));
  return outputs;
}

Outputs try_gated_product(CaseInputs& inputs) {
  const Outputs given{inputs({9, 72}), inputs({9, 72}), inputs({9, 72}), inputs({9, 72})};
  gated_product_backward(inputs.context, Gate::silu, given[2], given[0], given[1], given[3], given[2]);
  return {gated_product(inputs.context, Gate::sigmoid, given[0], given[1]), given[2], given[3]};
}

// A sequence, and then a prefix that two others continue.
constexpr std::array<RecurrentSpan, 4> kRecurrentSpans{{{0, 70}, {70, 7}, {77, 2, 1}, {79, 41, 1}}};
// In generation: a decoded token, and then a prefill from a cached state.
constexpr std::array<RecurrentSpan, 2> kGenerationSpans{{{0, 1, -1, 0, 0}, {1, 119, -1, 1, 2}}};
constexpr int64_t kRecurrentTokens = 120;

Outputs try_causal_conv(CaseInputs& inputs) {
  const Outputs rows{inputs({kRecurrentTokens, 72}), inputs({kRecurrentTokens, 72}), inputs({kRecurrentTokens, 72})};
  const Conv conv{inputs({72, 4}), inputs({72}), true};
  const Conv gradients{inputs.random(DType::f32, {72, 4}), inputs.random(DType::f32, {72})};
  causal_conv_backward(inputs.context, rows[1], rows[0], conv, {kRecurrentSpans}, rows[2], gradients);
  const Tensor states = inputs.random(DType::f32, {3, 3, 72});
  return {causal_conv(inputs.context, rows[0], conv, {kRecurrentSpans}),
          causal_conv(inputs.context, rows[0], conv, {kGenerationSpans}, states),
          states,
          rows[2],
          gradients.weight,
          gradients.bias};
}

Outputs try_scan(CaseInputs& inputs) {
  const auto fractions = [&] { return inputs.random(DType::f32, {kRecurrentTokens, 4}).sigmoid_(); };
  const ScanTensors given{.q = inputs({kRecurrentTokens, 2, 64}),
                          .k = inputs({kRecurrentTokens, 2, 64}).div_(16),
                          .v = inputs({kRecurrentTokens, 4, 64}),
                          .log_decays = fractions().div_(-8),
                          .strengths = fractions()};
  Outputs outputs;
  for (const ScanRule rule : {ScanRule::delta, ScanRule::additive}) {
    const ScanSettings settings{.rule = rule, .scale = 0.125, .spans = {kRecurrentSpans}};
    const auto [q, k, v, log_decays, strengths] =
        scan_backward(inputs.context, given, settings, inputs(given.v.sizes()));
    outputs.insert(outputs.end(), {scan(inputs.context, given, settings), q, k, v, log_decays, strengths});
  }
  const Tensor states = inputs.random(DType::f32, {3, 4, 64L * 64});
  outputs.insert(outputs.end(),
                 {scan(inputs.context, given, {ScanRule::delta, 0.125, {kGenerationSpans}}, states), states});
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
    case_of<&KernelSet::thin_products>("lora", try_thin_products),
    case_of<&KernelSet::grouped_gemm>("grouped_gemm", try_grouped_gemm),
    case_of<&KernelSet::encode_fp8_rows, &KernelSet::encode_fp8_columns>("fp8_gemm", try_fp8_gemm, 0.05),
    case_of<&KernelSet::rms_norm_to_fp8, &KernelSet::glu_to_fp8, &KernelSet::glu_backward_to_fp8>(
        "fp8_activations", try_fp8_activations, 0.05),
    case_of<&KernelSet::int8_matmul>("int8_gemm", try_int8_gemm, 0.02),
    case_of<&KernelSet::encode_int8_rows, &KernelSet::scale_sums>("int8_gemm", try_int8_gemm, 0.02),
    case_of<&KernelSet::cpu_attention>("attention", try_attention),
    case_of<&KernelSet::cudnn_attention>("cudnn_attention", try_attention),
    case_of<&KernelSet::flash_attention>("flash_attention", try_attention),
    case_of<&KernelSet::efficient_attention>("efficient_attention", try_attention),
    case_of<&KernelSet::tiled_attention, &KernelSet::tiled_attention_backward>("tiled_attention", try_tiled_attention),
    case_of<&KernelSet::paged_attention>("paged_attention", try_paged_attention),
    case_of<&KernelSet::multiply_few_rows, &KernelSet::few_rows_limit>("few_rows", try_few_rows),
    case_of<&KernelSet::sample_tokens>("sampling", try_sampling),
    case_of<&KernelSet::rms_norm, &KernelSet::rms_norm_backward>("rms_norm", try_rms_norm),
    case_of<&KernelSet::rope, &KernelSet::rope_backward>("rope", try_rope),
    case_of<&KernelSet::glu, &KernelSet::glu_backward>("swiglu", try_glu),
    case_of<&KernelSet::gated_product, &KernelSet::gated_product_backward>("gated_product", try_gated_product),
    case_of<&KernelSet::causal_conv, &KernelSet::causal_conv_backward>("causal_conv", try_causal_conv),
    case_of<&KernelSet::scan, &KernelSet::scan_backward, &KernelSet::scan_workspace>("scan", try_scan),
    case_of<&KernelSet::sum_picked_rows>("permute", try_permute),
    case_of<&KernelSet::log_probs, &KernelSet::log_probs_backward>("cross_entropy", try_cross_entropy),
    case_of<&KernelSet::divergence, &KernelSet::divergence_backward>("divergence", try_divergence),
    case_of<&KernelSet::add_sorted_rows>("embedding_backward", try_embedding_backward),
    case_of<&KernelSet::dropout>("dropout", try_dropout),
    case_of<&KernelSet::adamw, &KernelSet::sum_of_squares>("adamw", try_adamw, 0.01),
    case_of<&KernelSet::stochastic_round>("stochastic_round", try_stochastic_round),
    case_of<&KernelSet::draw>("random_weights", try_random_weights),
    case_of<&KernelSet::encode_blocks, &KernelSet::decode_blocks>("quantisers", try_quantisers, 0.01),
    case_of<&KernelSet::decode_weights>("quantised_weights", try_quantised_weights, 0.01),
};

}  // namespace

Tensor CaseInputs::random(DType type, at::IntArrayRef shape) {
  const Tensor values = at::empty({c10::multiply_integers(shape)}, at::kFloat);
  ++drawn_;
  draw(Context(c10::kCPU, KernelChoice::portable), RandomKey(drawn_), 0, Distribution::uniform, 2, values);
  return values.view(shape).to(scalar_type(type)).to(context.device());
}

Tensor CaseInputs::indices(int64_t count, int64_t below) const {
  return (at::arange(count, at::kLong) * 5 % below).to(context.device());
}

std::span<const KernelCase> kernel_cases() {
  return kCases;
}

}  // namespace braid::ops
