#include "inference/serve/call.h"

#include "data/formats/prompts.h"
#include "inference/serve/api_error.h"
#include "inference/serve/chat_fields.h"

namespace braid::inference {
namespace {

constexpr int64_t kMaxCompletions = 128;
constexpr int64_t kMaxTopLogProbs = 20;
constexpr int64_t kDefaultMaxTokens = 16;

using Prompts = std::vector<std::vector<int32_t>>;

bool is_token_list(const Json& list) {
  const auto is_id = [](const Json& id) {
    return id.is_number_unsigned() && id <= std::numeric_limits<int32_t>::max();
  };
  return list.is_array() && std::ranges::all_of(list, is_id);
}

Prompts read_plain_prompts(Fields& fields, Call& call) {
  const std::string_view expected = "a string, a list of token ids, or a list of either";
  const Json* given = fields.find("prompt");
  if (given == nullptr) fields.refuse("prompt", expected);
  const Json list = given->is_array() && !is_token_list(*given) ? *given : Json::array({*given});
  if (std::ssize(list) * call.n > kMaxCompletions)
    throw FieldError("prompt", fmt::format("with n, that makes more than {} answers", kMaxCompletions));
  const bool echoes = fields.flag("echo").value_or(false);
  const PromptEncoder& prompt_encoder = call.model->prompt_encoder;
  Prompts prompts;
  for (const Json& prompt : list) {
    if (!prompt.is_string() && !is_token_list(prompt)) fields.refuse("prompt", expected);
    prompts.push_back(prompt.is_string() ? prompt_encoder.plain_prompt(prompt.get<std::string>())
                                         : prompt_encoder.checked(prompt));
    if (echoes)
      call.echoes.push_back(prompt.is_string() ? prompt.get<std::string>()
                                               : prompt_encoder.tokenizer().decode(prompts.back(), false));
  }
  if (echoes && call.has_log_probs) call.scored_prompts = prompts;
  return prompts;
}

std::optional<int64_t> read_log_probs(Fields& fields, Route route) {
  if (route == Route::completions) return fields.integer("logprobs", 0, kMaxTopLogProbs);
  const std::optional<int64_t> top_count = fields.integer("top_logprobs", 0, kMaxTopLogProbs);
  if (fields.flag("logprobs").value_or(false)) return top_count.value_or(0);
  if (top_count > 0) throw FieldError("top_logprobs", "it needs logprobs to be true");
  return std::nullopt;
}

void read_streaming(Fields& fields, Call& call) {
  call.streams = fields.flag("stream").value_or(false);
  const Json* given = fields.find("stream_options");
  if (given == nullptr) return;
  if (!call.streams || !given->is_object()) fields.refuse("stream_options", "an object, and only with stream");
  Fields options(*given);
  call.streams_usage = options.flag("include_usage").value_or(false);
  options.flag("include_obfuscation");
  options.refuse_others();
}

// Accepts fields that clients send routinely and that have no effect here. Some may have only their default value.
void read_ignored_fields(Fields& fields, int64_t n) {
  for (const char* label : {"user", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_retention",
                            "store", "service_tier", "prediction", "verbosity"})
    fields.find(label);
  const auto allow_only = [&](const char* name, const Json& value, std::string_view reason) {
    if (const Json* given = fields.find(name); given != nullptr && *given != value)
      fields.refuse(name, fmt::format("{}: {}", to_line(value), reason));
  };
  allow_only("modalities", Json::array({"text"}), "the model writes only text");
  allow_only("best_of", n, "every answer is returned");
}

int64_t resolve_max_tokens(const GenerationParams& rules, Route route, int64_t prompt_tokens, int64_t context) {
  const int64_t room = context - prompt_tokens;
  if (std::max<int64_t>(1, rules.max_tokens.value_or(1)) <= room)
    return std::max<int64_t>(
        1, rules.max_tokens.value_or(route == Route::chat ? room : std::min(room, kDefaultMaxTokens)));
  throw ApiError(
      400, "context_length_exceeded",
      fmt::format("This model's maximum context length is {} tokens. The prompt has {}, and the answer needs "
                  "room for {}",
                  context, prompt_tokens, rules.max_tokens.value_or(1)),
      route == Route::chat ? "messages" : "prompt");
}

CompletionSyntax syntax_of(const Call& call) {
  return {.reasoning = call.reasoning,
          .tools = call.tools ? call.model->tools : nullptr,
          .continues_text = call.route == Route::completions || !call.answer_start.empty()};
}

Json request_object(std::string_view body) {
  Json json = parse_json(body, "the request");
  if (!json.is_object()) throw InputError("the request must be a JSON object");
  return json;
}

Grammar grammar_of(const Call& call) {
  if (call.format.schema.is_null() && call.format.tools.empty()) return {};
  const PromptEncoder& encoder = call.model->prompt_encoder;
  return encoder.grammars().compile(call.format, encoder.markers_of(syntax_of(call)), call.answer_start);
}

}  // namespace

Call read_call(Route route, std::string_view body, const CallEnvironment& environment) {
  const Json json = request_object(body);
  Fields fields(json);
  Call call{.route = route, .model = &environment.catalog.find(fields.text("model"))};
  const PromptEncoder& prompt_encoder = call.model->prompt_encoder;
  GenerationParams rules =
      read_generation_params(fields, {.sampling = prompt_encoder.default_sampling()}, prompt_encoder.vocabulary(),
                             json.value("echo", Json()) == Json(true) ? 0 : 1);
  call.only_echoes = rules.max_tokens == 0;
  call.format.schema = std::exchange(rules.schema, nullptr);
  rules.sampling.top_log_probs = read_log_probs(fields, route);
  call.has_log_probs = rules.sampling.top_log_probs.has_value();
  call.n = fields.integer("n", 1, kMaxCompletions).value_or(1);
  read_streaming(fields, call);
  read_ignored_fields(fields, call.n);
  const Prompts prompts =
      route == Route::chat ? Prompts{read_chat_prompt(fields, call)} : read_plain_prompts(fields, call);
  fields.refuse_others();
  const Grammar grammar = grammar_of(call);

  for (const std::vector<int32_t>& prompt : prompts) {
    call.prompt_tokens += std::ssize(prompt);
    const int64_t max_tokens = resolve_max_tokens(rules, route, std::ssize(prompt), environment.context);
    for (int64_t i = 0; i < call.n; ++i) {
      const RandomKey seed = rules.seed ? sampling_key(*rules.seed, i) : environment.seed.with(call.requests.size());
      Request& request = call.requests.emplace_back(prompt_encoder.request(prompt, rules, seed, syntax_of(call)));
      request.max_tokens = max_tokens;
      request.grammar = grammar;
      request.scores_prompt = !call.scored_prompts.empty();
    }
  }
  return call;
}

Json tokenize(std::string_view body, const CallEnvironment& environment) {
  const Json json = request_object(body);
  Fields fields(json);
  Call call{.route = Route::chat, .model = &environment.catalog.find(fields.text("model"))};
  const PromptEncoder& encoder = call.model->prompt_encoder;
  std::vector<int32_t> tokens;
  if (const std::optional<std::string> prompt = fields.text("prompt")) {
    const bool adds_bos = fields.flag("add_special_tokens").value_or(true);
    tokens = adds_bos ? data::plain_prompt_tokens(encoder.text(), *prompt) : encoder.tokenizer().ids_of(*prompt);
  } else {
    if (fields.flag("add_generation_prompt") == false) fields.refuse("add_generation_prompt", "true");
    tokens = encoder.images().model_ids(read_chat_prompt(fields, call));
  }
  fields.refuse_others();
  return {{"count", tokens.size()}, {"max_model_len", environment.context}, {"tokens", tokens}};
}

Json detokenize(std::string_view body, const CallEnvironment& environment) {
  const Json json = request_object(body);
  Fields fields(json);
  const PromptEncoder& encoder = environment.catalog.find(fields.text("model")).prompt_encoder;
  const Json* tokens = fields.find("tokens");
  if (tokens == nullptr || !is_token_list(*tokens)) fields.refuse("tokens", "a list of token ids");
  fields.refuse_others();
  return {{"prompt", tokens->empty() ? "" : encoder.tokenizer().decode(encoder.checked(*tokens), false)}};
}

}  // namespace braid::inference
