#include "inference/generate/generation_params.h"

#include <charconv>
#include <limits>

#include "inference/generate/json_schema.h"
#include "text/tokenizer/utf8.h"

namespace braid::inference {
namespace {

constexpr size_t kMaxStopStrings = 16;
constexpr size_t kMaxStopBytes = 256;
constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max();

std::map<int32_t, float> read_logit_bias(Fields& fields, int64_t vocabulary) {
  const Json* given = fields.find("logit_bias");
  if (given == nullptr) return {};
  const std::string expected = fmt::format("an object of token ids below {} and numbers from -100 to 100", vocabulary);
  if (!given->is_object()) fields.refuse("logit_bias", expected);
  std::map<int32_t, float> biases;
  for (const auto& [key, bias] : given->items()) {
    int32_t id = -1;
    const char* end = std::from_chars(key.data(), key.data() + key.size(), id).ptr;
    if (end != key.data() + key.size() || id < 0 || id >= vocabulary || !bias.is_number() || bias < -100 || bias > 100)
      fields.refuse("logit_bias", expected);
    biases[id] = bias;
  }
  return biases;
}

}  // namespace

std::vector<std::string> checked_stops(const Json& given) {
  const auto is_valid = [](const Json& stop) {
    const auto* text = stop.get_ptr<const std::string*>();
    return text != nullptr && !text->empty() && text->size() <= kMaxStopBytes &&
           text::tokenizer::valid_length(*text) == text->size();
  };
  const Json stops = given.is_array() ? given : Json::array({given});
  if (stops.size() <= kMaxStopStrings && std::ranges::all_of(stops, is_valid)) return stops;
  throw FieldError(
      "stop", fmt::format("must be up to {} strings, each of 1 to {} bytes of UTF-8", kMaxStopStrings, kMaxStopBytes));
}

GenerationParams read_generation_params(Fields& fields, GenerationParams defaults, int64_t vocabulary,
                                        int64_t least_max_tokens) {
  GenerationParams rules = std::move(defaults);
  std::optional<int64_t> max_tokens;
  for (const char* name : {"max_tokens", "max_completion_tokens", "max_new_tokens"}) {
    const std::optional<int64_t> count = fields.integer(name, least_max_tokens, kMaxCount);
    if (count && max_tokens && count != max_tokens) throw FieldError(name, "another field gives another limit");
    if (count) max_tokens = count;
  }
  if (max_tokens) rules.max_tokens = max_tokens;
  Sampling& sampling = rules.sampling;
  sampling.logit_bias = read_logit_bias(fields, vocabulary);
  sampling.repetition_penalty = fields.number("repetition_penalty", 0.01, 100).value_or(sampling.repetition_penalty);
  sampling.presence_penalty = fields.number("presence_penalty", -2, 2).value_or(sampling.presence_penalty);
  sampling.frequency_penalty = fields.number("frequency_penalty", -2, 2).value_or(sampling.frequency_penalty);
  sampling.temperature = fields.number("temperature", 0, 100).value_or(sampling.temperature);
  sampling.top_k = fields.integer("top_k", -1, kMaxCount).value_or(sampling.top_k);
  sampling.top_p = fields.number("top_p", 0, 1).value_or(sampling.top_p);
  sampling.min_p = fields.number("min_p", 0, 1).value_or(sampling.min_p);
  if (const Json* stop = fields.find("stop")) rules.stop = checked_stops(*stop);
  using Int64 = std::numeric_limits<int64_t>;
  if (const auto seed = fields.integer("seed", Int64::min(), Int64::max())) rules.seed = seed;
  rules.ignore_eos = fields.flag("ignore_eos").value_or(rules.ignore_eos);
  if (const Json* format = fields.find("response_format")) rules.schema = schema_of_response_format(*format);
  if (rules.ignore_eos && !rules.schema.is_null())
    throw FieldError("ignore_eos", "a completion under response_format ends with its JSON");
  return rules;
}

}  // namespace braid::inference
