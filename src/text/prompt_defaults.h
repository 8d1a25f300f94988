#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace braid::text {

// How a model was prompted in training, beyond what its own chat template says. An exported template starts with these
// defaults twice: as a comment that Braid reads back, and as Jinja code, so that every program that renders it builds
// the same prompt.
struct PromptDefaults {
  std::optional<std::string> system_prompt;  // used for a chat that has no system turn
  Json variables = Json::object();           // the chat template's kwargs
  bool plain_strings = false;                // a prompt that is a string stays plain text
  bool alpaca_rows = false;                  // a data row's instruction is wrapped in the Stanford Alpaca prompt

  // The format of a request's messages: chat (the model's own template), plain or alpaca.
  std::string layout = "chat";
  std::string text_prefix;    // what the tokenizer puts before plain text, such as its BOS
  bool splits_input = false;  // under alpaca, the lines after a message's first are its input

  bool operator==(const PromptDefaults&) const = default;

  Json to_json() const;
  // Returns nullopt for JSON that to_json did not write.
  static std::optional<PromptDefaults> from_json(const Json& json);
};

// llama.cpp defines some variables in every request, so its template cannot tell whether the caller set them.
enum class TemplateReader { transformers, llama_cpp };

// Wraps the model's own template, which may be empty, in one that applies the defaults.
std::string with_defaults(std::string_view own_template, const PromptDefaults& defaults,
                          TemplateReader reader = TemplateReader::transformers);

// Undoes with_defaults: removes the wrapper from `source` and returns its defaults. Any other template, or one whose
// wrapper was edited, is left unchanged and has no defaults.
PromptDefaults extract_defaults(std::string& source);

constexpr std::string_view kAlpacaPrefix = "Below is an instruction that describes a task";
constexpr std::string_view kAlpacaInputHeading = "\n\n### Input:\n";

// Returns the Stanford Alpaca prompt. `input` may be empty.
std::string alpaca_prompt(std::string_view instruction, std::string_view input);

}  // namespace braid::text
