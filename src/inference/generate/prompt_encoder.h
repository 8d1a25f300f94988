#pragma once

#include "data/formats/row.h"
#include "inference/generate/generation_params.h"
#include "inference/generate/request.h"
#include "model/hf/pretrained.h"

namespace braid::inference {

// Returns the random key for completion `index` of those that share a user's seed.
RandomKey sampling_key(int64_t seed, int64_t index = 0);

// Turns prompts into tokens and requests, for one model or adapter. Safe to share between threads. A prompt that the
// model cannot take is an InputError.
class PromptEncoder {
 public:
  explicit PromptEncoder(const model::Pretrained& pretrained, int adapter = 0);

  const text::TextFormat& text() const { return *text_; }
  const text::Tokenizer& tokenizer() const { return text_->tokenizer; }
  const std::optional<text::ChatTemplate>& chat_template() const { return text_->chat_template; }
  const GrammarCompiler& grammars() const { return *grammars_; }
  // The sampling parameters of the model's generation_config.json.
  const Sampling& default_sampling() const { return default_sampling_; }
  int64_t vocabulary() const { return vocabulary_; }

  // Tokenizes plain text, with the tokenizer's BOS.
  std::vector<int32_t> plain_prompt(std::string_view text) const;
  // Tokenizes a chat through its template, ending with the generation prompt and then `answer_start`.
  std::vector<int32_t> chat_prompt(const data::Conversation& chat, std::string_view answer_start = "") const;
  // Returns `prompt`, or throws if it is empty or has a token beyond the vocabulary.
  std::vector<int32_t> checked(std::vector<int32_t> prompt) const;

  // Returns where a prompt leaves the think block, and the text that would close it.
  std::pair<text::ThinkBlock, std::string> think_block_after(std::span<const int32_t> prompt) const;

  // `rules.max_tokens` must be set. The request refers to this encoder's tokenizer. Under `rules.schema`, the whole
  // completion is JSON, with no reasoning before it.
  Request request(std::vector<int32_t> prompt, const GenerationParams& rules, RandomKey seed,
                  text::StreamingDetokenizer::Rules text_rules = {}) const;

 private:
  std::shared_ptr<const text::TextFormat> text_;
  std::set<int32_t> stop_ids_;
  int64_t vocabulary_;
  int adapter_;
  std::shared_ptr<const GrammarCompiler> grammars_;
  Sampling default_sampling_;
};

}  // namespace braid::inference
