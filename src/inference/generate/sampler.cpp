#include "inference/generate/sampler.h"

#include "backend/ops/sampling.h"

namespace braid::inference {
namespace {

using kernels::SampleColumn;

void add_adjustments(const SamplingRequest& request, std::vector<kernels::LogitAdjustment>& all) {
  const Sampling& sampling = request.sampling;
  std::map<int32_t, kernels::LogitAdjustment> by_id;
  for (const auto& [id, bias] : sampling.logit_bias) by_id[id].bias = bias;
  if (sampling.repetition_penalty != 1) {
    for (const int32_t id : request.tokens) {
      if (!is_image_token(id)) by_id[id].repetition_penalty = static_cast<float>(sampling.repetition_penalty);
    }
  }
  if (sampling.presence_penalty != 0 || sampling.frequency_penalty != 0) {
    std::map<int32_t, int> counts;
    for (const int32_t id : request.tokens.subspan(request.prompt_size)) ++counts[id];
    for (const auto& [id, count] : counts)
      by_id[id].subtracted = static_cast<float>(sampling.presence_penalty + sampling.frequency_penalty * count);
  }
  for (auto& [id, adjustment] : by_id) {
    adjustment.id = id;
    all.push_back(adjustment);
  }
}

std::optional<SampledToken> read_result(const float* result, int64_t likeliest) {
  if (result[SampleColumn::kId] < 0) return std::nullopt;
  SampledToken sampled{{static_cast<int32_t>(result[SampleColumn::kId]), result[SampleColumn::kLogProb]},
                       result[SampleColumn::kSampledLogProb]};
  const float* pairs = result + SampleColumn::kLikeliest;
  for (int64_t i = 0; i < likeliest; ++i)
    sampled.likeliest.push_back({static_cast<int32_t>(pairs[2 * i]), pairs[2 * i + 1]});
  return sampled;
}

}  // namespace

std::vector<std::optional<SampledToken>> sample(ops::Context& context, const Tensor& logits,
                                                std::span<const SamplingRequest> requests) {
  std::vector<kernels::SamplingRule> rules;
  std::vector<kernels::LogitAdjustment> adjustments;
  std::vector<uint32_t> masks;
  for (const SamplingRequest& request : requests) {
    const Sampling& sampling = request.sampling;
    const int64_t first = std::ssize(adjustments);
    add_adjustments(request, adjustments);
    rules.push_back({.random = request.random,
                     .first_adjustment = first,
                     .adjustments = std::ssize(adjustments) - first,
                     .first_mask_word = request.allowed.empty() ? -1 : std::ssize(masks),
                     .temperature = sampling.temperature,
                     .top_k = sampling.top_k,
                     .top_p = sampling.top_p,
                     .min_p = sampling.min_p,
                     .likeliest = std::min(sampling.top_log_probs.value_or(-1), logits.size(1))});
    masks.insert(masks.end(), request.allowed.begin(), request.allowed.end());
  }
  const Tensor results = ops::sample_tokens(context, logits, rules, adjustments, masks);
  std::vector<std::optional<SampledToken>> sampled(rules.size());
  for (int64_t row = 0; row < std::ssize(rules); ++row)
    sampled[row] = read_result(results.const_data_ptr<float>() + row * results.size(1), rules[row].likeliest);
  return sampled;
}

// A large bias makes greedy decoding choose the given token, and the reported log-prob is from before any bias.
std::vector<std::optional<SampledToken>> score(ops::Context& context, const Tensor& logits,
                                               std::span<const int32_t> tokens, int64_t likeliest) {
  std::vector<Sampling> forced;
  for (const int32_t token : tokens) forced.push_back({.logit_bias = {{token, 1e30F}}, .top_log_probs = likeliest});
  std::vector<SamplingRequest> requests;
  requests.reserve(forced.size());
  for (const Sampling& sampling : forced) requests.push_back({.sampling = sampling, .tokens = {}});
  return sample(context, logits, requests);
}

}  // namespace braid::inference
