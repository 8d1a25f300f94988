#pragma once

#include <cstdint>
#include <ctime>
#include <map>
#include <optional>

#include "base/json.h"
#include "text/chat_template.h"
#include "text/prompt_defaults.h"
#include "text/tokenizer.h"

namespace braid::text {

// All that a model's folder says about text.
struct TextFormat {
  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat_template;
  std::optional<int32_t> bos_id;
  std::optional<int32_t> eos_id;
  std::string fingerprint;  // of all that can change a token

  PromptDefaults stored_defaults{};  // as the model has them
  PromptDefaults defaults{};         // with the user's changes
  std::string prompt_format = "auto";
};

// What takes the place of the folder's own.
struct TextChanges {
  Path chat_template{};                  // as read_chat_template takes it
  Json variables = Json::object();       // for the template
  Json special_tokens = Json::object();  // bos_token and eos_token

  std::optional<PromptDefaults> trained{};  // those of a run, in place of those that the template opens with
  std::optional<std::string> system_prompt{};
  std::string prompt_format = "auto";
  bool alpaca_prompt = false;

  bool needs_tokenizer() const { return !chat_template.empty() || !variables.empty() || !special_tokens.empty(); }
};

// Rows of data get the model's own template, once PromptRule has applied the defaults. A request gets the template that
// an export has, which applies them itself.
enum class TemplateUse { rows, requests };

constexpr std::string_view kNamedTemplatesFolder = "additional_chat_templates";

// A file's text, or if there is none, that of the built-in chatml or llama3.
std::string read_chat_template(const Path& name);

// Reads tokenizer.json, tokenizer_config.json and the chat template. `now` is the time that the template's
// strftime_now reports. `model_type` is config.json's, by which transformers chooses a tokenizer's class.
TextFormat load_text_format(const Path& folder, const TextChanges& changes, std::time_t now,
                            TemplateUse use = TemplateUse::rows, std::string_view model_type = "");

// The template with one request's chat_template_kwargs. A variable that it never reads is an InputError.
ChatTemplate with_request_variables(const ChatTemplate& chat_template, const Json& variables);

// The template files of an export, by their paths in its folder. There are none where tokenizer_config.json has them.
std::map<std::string, std::string> chat_template_files(const Path& folder, const TextChanges& changes);

// The text that makes a template's output begin with the tokens that the tokenizer gives plain text.
std::string text_prefix_of(const Tokenizer& tokenizer);

}  // namespace braid::text
