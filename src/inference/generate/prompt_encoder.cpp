#include "inference/generate/prompt_encoder.h"

#include "data/formats/prompts.h"
#include "model/source/sampling_defaults.h"

namespace braid::inference {

RandomKey sampling_key(int64_t seed, int64_t index) {
  const RandomKey key = RandomKey(seed).with("sampling");
  return index == 0 ? key : key.with(index);
}

PromptEncoder::PromptEncoder(const model::Pretrained& pretrained, int adapter)
    : text_(std::make_shared<text::TextFormat>(model::text_format_of(pretrained.source, std::time(nullptr)))),
      stop_ids_(model::stop_ids(pretrained, text_.get())),
      vocabulary_(pretrained.config.vocabulary),
      adapter_(adapter),
      grammars_(std::make_shared<GrammarCompiler>(text_->tokenizer, vocabulary_)),
      tool_format_(text_->chat_template ? text::tool_format_of(*text_->chat_template) : nullptr) {
  const model::SamplingDefaults defaults = model::sampling_defaults(pretrained.source);
  default_sampling_ = {.repetition_penalty = defaults.repetition_penalty.value_or(1),
                       .temperature = defaults.temperature.value_or(1),
                       .top_k = static_cast<int64_t>(defaults.top_k.value_or(0)),
                       .top_p = defaults.top_p.value_or(1),
                       .min_p = defaults.min_p.value_or(0)};
}

std::vector<int32_t> PromptEncoder::plain_prompt(std::string_view text) const {
  return checked(data::plain_prompt_tokens(*text_, text));
}

std::vector<int32_t> PromptEncoder::chat_prompt(const data::Conversation& chat, std::string_view answer_start) const {
  return checked(data::chat_prompt_tokens(*text_, chat, answer_start));
}

std::vector<int32_t> PromptEncoder::checked(std::vector<int32_t> prompt) const {
  if (prompt.empty()) throw FieldError("prompt", "it has no tokens");
  if (const int32_t largest = std::ranges::max(prompt); largest >= vocabulary_) {
    throw FieldError("prompt",
                     fmt::format("it has the token {}, and the model's vocab_size is {}", largest, vocabulary_));
  }
  return prompt;
}

std::string PromptEncoder::end_of(std::span<const int32_t> prompt) const {
  // These are enough to hold a think tag, even with one token for each byte.
  constexpr size_t kTokens = 32;
  return tokenizer().decode(prompt.last(std::min(prompt.size(), kTokens)), false);
}

text::ExpectedReasoning PromptEncoder::reasoning_after(std::span<const int32_t> prompt) const {
  const std::optional<text::ChatTemplate>& chat = chat_template();
  return chat ? text::reasoning_after(*chat, end_of(prompt)) : text::ExpectedReasoning();
}

std::string PromptEncoder::closing_after(std::span<const int32_t> prompt) const {
  const auto [tags, block] = reasoning_after(prompt);
  return block == text::ThinkBlock::open ? text::empty_reasoning_after(*tags, end_of(prompt)) : "";
}

// Returns the text after which the model writes its answer at once.
std::string PromptEncoder::start_of_answer(std::span<const int32_t> prompt) const {
  const text::ExpectedReasoning reasoning = reasoning_after(prompt);
  if (reasoning.tags->has_channels && reasoning.is_possible()) return std::string(text::kFinalHeader);
  return closing_after(prompt);
}

std::set<int32_t> PromptEncoder::markers_of(const CompletionSyntax& syntax) const {
  std::vector<std::string_view> markers;
  const text::ReasoningTags& tags = *syntax.reasoning.tags;
  if (syntax.tools != nullptr) markers = {syntax.tools->opener, syntax.tools->closer, syntax.tools->inner_markers};
  if (syntax.reasoning.is_possible()) markers.insert(markers.end(), {tags.opener, tags.closer});
  if (tags.has_channels) markers.push_back(text::kChannelMarkers);
  std::set<int32_t> ids;
  for (const std::string_view marker : markers) {
    for (const int32_t id : tokenizer().ids_of(marker)) {
      if (tokenizer().is_special(id)) ids.insert(id);
    }
  }
  return ids;
}

// Many families mark their reasoning and calls with special tokens. Were those skipped, all would run into the answer.
text::StreamingDetokenizer::Rules PromptEncoder::rules_for_plain_text(std::span<const int32_t> prompt) const {
  const text::ExpectedReasoning reasoning = reasoning_after(prompt);
  text::StreamingDetokenizer::Rules rules{.kept_special_tokens =
                                              markers_of({.reasoning = reasoning, .tools = tool_format_})};
  if (reasoning.tags != &text::kThinkTags && reasoning.is_possible()) rules.reasoning.emplace(reasoning);
  return rules;
}

std::string PromptEncoder::text_of(std::span<const int32_t> prompt, std::span<const int32_t> completion) const {
  text::StreamingDetokenizer stream(tokenizer(), rules_for_plain_text(prompt));
  std::string text;
  for (const int32_t token : completion) text += stream.add(token);
  return text + stream.finish();
}

Request PromptEncoder::request(std::vector<int32_t> prompt, const GenerationParams& rules, RandomKey seed,
                               const std::optional<CompletionSyntax>& syntax) const {
  int64_t max_tokens = rules.max_tokens.value_or(1);
  Grammar grammar;
  if (!rules.schema.is_null()) {
    grammar = grammars_->compile({.schema = rules.schema});
    // A block that the prompt has opened is closed for the model, out of its own tokens.
    const std::vector<int32_t> closing = tokenizer().encode(start_of_answer(prompt), true).ids;
    if (std::ssize(closing) < max_tokens) {
      prompt.insert(prompt.end(), closing.begin(), closing.end());
      max_tokens -= std::ssize(closing);
    }
  }
  text::StreamingDetokenizer::Rules text_rules;
  std::set<int32_t> stop_ids = stop_ids_;
  if (syntax) {
    text_rules = {.kept_special_tokens = markers_of(*syntax), .continues_text = syntax->continues_text};
  } else if (rules.schema.is_null()) {
    text_rules = rules_for_plain_text(prompt);
  }
  // Not every model's config lists the token that ends its calls.
  const text::ToolFormat* tools = syntax ? syntax->tools : tool_format_;
  const std::string_view end_of_calls = tools != nullptr ? tools->end_of_turn : "";
  if (const auto id = tokenizer().id_of(end_of_calls); id && !end_of_calls.empty()) stop_ids.insert(*id);
  text_rules.stop = rules.stop;
  if (rules.ignore_eos) stop_ids.clear();
  std::vector<vision::SharedImage> held = images().index->images_in(prompt);
  return {.prompt = std::move(prompt),
          .images = std::move(held),
          .max_tokens = max_tokens,
          .adapter = adapter_,
          .sampling = rules.sampling,
          .seed = seed,
          .stop_ids = std::move(stop_ids),
          .grammar = std::move(grammar),
          .text = text::StreamingDetokenizer(tokenizer(), std::move(text_rules))};
}

}  // namespace braid::inference
