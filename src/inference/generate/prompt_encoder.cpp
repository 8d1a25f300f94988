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
      grammars_(std::make_shared<GrammarCompiler>(text_->tokenizer, vocabulary_)) {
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

std::pair<text::ThinkBlock, std::string> PromptEncoder::think_block_after(std::span<const int32_t> prompt) const {
  if (!chat_template()) return {text::ThinkBlock::none, ""};
  // These are enough to hold a think tag, even with one token for each byte.
  constexpr size_t kTokens = 32;
  const std::string end = tokenizer().decode(prompt.last(std::min(prompt.size(), kTokens)), false);
  const text::ThinkBlock block = text::think_block_after(*chat_template(), end);
  return {block, block == text::ThinkBlock::open ? text::empty_reasoning_after(end) : ""};
}

Request PromptEncoder::request(std::vector<int32_t> prompt, const GenerationParams& rules, RandomKey seed,
                               text::StreamingDetokenizer::Rules text_rules) const {
  text_rules.stop = rules.stop;
  int64_t max_tokens = rules.max_tokens.value_or(1);
  Grammar grammar;
  if (!rules.schema.is_null()) {
    grammar = grammars_->compile({.schema = rules.schema});
    // A block that the prompt has opened is closed for the model, out of its own tokens.
    const std::vector<int32_t> closing = tokenizer().encode(think_block_after(prompt).second, true).ids;
    if (std::ssize(closing) < max_tokens) {
      prompt.insert(prompt.end(), closing.begin(), closing.end());
      max_tokens -= std::ssize(closing);
    }
  }
  return {.prompt = std::move(prompt),
          .max_tokens = max_tokens,
          .adapter = adapter_,
          .sampling = rules.sampling,
          .seed = seed,
          .stop_ids = rules.ignore_eos ? std::set<int32_t>() : stop_ids_,
          .grammar = std::move(grammar),
          .text = text::StreamingDetokenizer(tokenizer(), std::move(text_rules))};
}

}  // namespace braid::inference
