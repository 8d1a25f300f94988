#pragma once

#include <cstdint>
#include <ctime>
#include <map>
#include <optional>

#include "base/json.h"
#include "text/chat_template.h"
#include "text/prompt_defaults.h"
#include "text/tokenizer.h"

namespace braid::vision {
struct ImageSupport;
}

namespace braid::text {

// A model's tokenizer, chat template, special tokens and prompt defaults, as loaded from its folder.
struct TextFormat {
  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat_template;
  std::optional<int32_t> bos_id;
  std::optional<int32_t> eos_id;
  std::string fingerprint;  // a hash of everything that can change the token ids

  PromptDefaults stored_defaults{};  // as stored with the model
  PromptDefaults defaults{};         // after the user's overrides
  std::string prompt_format = "auto";
  std::shared_ptr<const vision::ImageSupport> images{};
};

// Overrides for the settings in the model's folder.
struct TextOverrides {
  Path chat_template{};                           // a model's folder, a file or a built-in name; see read_chat_template
  Json variables = Json::object();                // the chat template's kwargs
  Json special_tokens = Json::object();           // bos_token and eos_token
  std::map<std::string, int32_t> added_tokens{};  // new special tokens, and their ids

  std::optional<PromptDefaults> trained{};  // a training run's defaults, which replace those in the template
  std::optional<std::string> system_prompt{};
  std::string prompt_format = "auto";
  bool alpaca_prompt = false;

  bool needs_tokenizer() const { return !chat_template.empty() || !variables.empty() || !special_tokens.empty(); }
};

// Dataset rows use the model's own template, after PromptRule has applied the defaults. Inference requests use the
// exported template, which applies the defaults itself.
enum class TemplateUse { rows, requests };

constexpr std::string_view kNamedTemplatesFolder = "additional_chat_templates";

// Returns the contents of the file `name` or, if there is no such file, the built-in template chatml or llama3.
std::string read_chat_template(const Path& name);

// Reads tokenizer.json, tokenizer_config.json and the chat template. `now` is the time that the template's strftime_now
// reports. `model_type` comes from config.json; transformers uses it to choose the tokenizer class.
TextFormat load_text_format(const Path& folder, const TextOverrides& changes, std::time_t now,
                            TemplateUse use = TemplateUse::rows, std::string_view model_type = "");

// Returns an export's template files, keyed by relative path. There are none if tokenizer_config.json holds the
// templates and there are no defaults to add.
std::map<std::string, std::string> chat_template_files(const Path& folder, const TextOverrides& changes);

// Returns the prefix, such as a BOS, that makes a template's output start with the same tokens as tokenized plain text.
std::string text_prefix_of(const Tokenizer& tokenizer);

}  // namespace braid::text
