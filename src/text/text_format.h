#pragma once

#include <cstdint>
#include <ctime>
#include <optional>

#include "core/json.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace braid {

// All that a model's folder says about text.
struct TextFormat {
  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat_template;
  std::optional<int32_t> bos_id;
  std::optional<int32_t> eos_id;
  std::string fingerprint;  // of all that can change a token
};

// What takes the place of the folder's own.
struct TextChanges {
  Path chat_template{};                  // as read_chat_template takes it
  Json variables = Json::object();       // for the template
  Json special_tokens = Json::object();  // bos_token and eos_token

  bool operator==(const TextChanges&) const = default;
};

// A file's text, or if there is none, that of the built-in chatml or llama3.
std::string read_chat_template(const Path& name);

// Reads tokenizer.json, tokenizer_config.json and the chat template. `now` is the time that the template's
// strftime_now reports.
TextFormat load_text_format(const Path& folder, const TextChanges& changes, std::time_t now);

}  // namespace braid
