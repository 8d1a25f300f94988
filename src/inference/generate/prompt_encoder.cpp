#include "inference/generate/prompt_encoder.h"

#include "data/formats/prompts.h"

namespace braid::inference {

RandomKey sampling_key(int64_t seed, int64_t index) {
  const RandomKey key = RandomKey(seed).with("sampling");
  return index == 0 ? key : key.with(index);
}

PromptEncoder::PromptEncoder(const model::Pretrained& pretrained, int adapter)
    : text_(std::make_shared<text::TextFormat>(model::text_format_of(pretrained.source, std::time(nullptr)))),
      stop_ids_(model::stop_ids(pretrained, text_.get())),
      vocabulary_(pretrained.config.vocabulary),
      adapter_(adapter) {}

std::vector<int32_t> PromptEncoder::plain_prompt(std::string_view text) const {
  return checked(data::plain_prompt_tokens(*text_, text));
}

std::vector<int32_t> PromptEncoder::chat_prompt(const data::Conversation& chat, std::string_view answer_start,
                                                const Json* variables) const {
  return checked(data::chat_prompt_tokens(*text_, chat, answer_start, variables));
}

std::vector<int32_t> PromptEncoder::checked(std::vector<int32_t> prompt) const {
  if (prompt.empty()) throw FieldError("prompt", "it has no tokens");
  if (const int32_t largest = std::ranges::max(prompt); largest >= vocabulary_) {
    throw FieldError("prompt",
                     fmt::format("it has the token {}, and the model's vocab_size is {}", largest, vocabulary_));
  }
  return prompt;
}

Request PromptEncoder::request(std::vector<int32_t> prompt, const GenerationParams& rules, RandomKey seed,
                               text::StreamingDetokenizer::Rules text_rules) const {
  text_rules.stop = rules.stop;
  return {.prompt = std::move(prompt),
          .max_tokens = rules.max_tokens.value_or(1),
          .adapter = adapter_,
          .sampling = rules.sampling,
          .seed = seed,
          .stop_ids = rules.ignore_eos ? std::set<int32_t>() : stop_ids_,
          .text = text::StreamingDetokenizer(tokenizer(), std::move(text_rules))};
}

}  // namespace braid::inference
