#pragma once

#include "data/formats/row.h"
#include "inference/generate/generation_params.h"
#include "inference/generate/request.h"
#include "model/hf/pretrained.h"
#include "text/reasoning.h"
#include "text/tool_calls.h"

namespace braid::inference {

// Returns the random key for completion `index` of those that share a user's seed.
RandomKey sampling_key(int64_t seed, int64_t index = 0);

// What a caller will parse in a completion's text.
struct CompletionSyntax {
  text::ExpectedReasoning reasoning{};
  const text::ToolFormat* tools = nullptr;  // null unless tools are offered
  bool continues_text = false;
};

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
  const vision::ImageSupport& images() const { return *text_->images; }
  int64_t vocabulary() const { return vocabulary_; }

  // Tokenizes plain text, with the tokenizer's BOS.
  std::vector<int32_t> plain_prompt(std::string_view text) const;
  // Tokenizes a chat through its template, ending with the generation prompt and then `answer_start`.
  std::vector<int32_t> chat_prompt(const data::Conversation& chat, std::string_view answer_start = "") const;
  // Returns `prompt`, or throws if it is empty or has a token beyond the vocabulary.
  std::vector<int32_t> checked(std::vector<int32_t> prompt) const;

  text::ExpectedReasoning reasoning_after(std::span<const int32_t> prompt) const;
  // Returns the text that closes the think block if the prompt has opened one, and otherwise none.
  std::string closing_after(std::span<const int32_t> prompt) const;
  // Returns the special tokens that a completion's text keeps, for its parsers to read.
  std::set<int32_t> markers_of(const CompletionSyntax& syntax) const;

  // Returns the text that a request with no syntax would give for this completion of the prompt.
  std::string text_of(std::span<const int32_t> prompt, std::span<const int32_t> completion) const;
  // Null unless the chat template writes tool calls in a known way.
  const text::ToolFormat* tool_format() const { return tool_format_; }

  // `rules.max_tokens` must be set. The request refers to this encoder's tokenizer. Under `rules.schema`, the whole
  // completion is JSON, with no reasoning before it. With no `syntax`, the text has any reasoning in <think> tags.
  Request request(std::vector<int32_t> prompt, const GenerationParams& rules, RandomKey seed,
                  const std::optional<CompletionSyntax>& syntax = std::nullopt) const;

 private:
  std::string end_of(std::span<const int32_t> prompt) const;
  std::string start_of_answer(std::span<const int32_t> prompt) const;
  text::StreamingDetokenizer::Rules rules_for_plain_text(std::span<const int32_t> prompt) const;

  std::shared_ptr<const text::TextFormat> text_;
  std::set<int32_t> stop_ids_;
  int64_t vocabulary_;
  int adapter_;
  std::shared_ptr<const GrammarCompiler> grammars_;
  const text::ToolFormat* tool_format_;
  Sampling default_sampling_;
};

}  // namespace braid::inference
