#pragma once

#include <cstdint>
#include <ctime>
#include <optional>

#include "core/files.h"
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

// Reads tokenizer.json, tokenizer_config.json and the chat template, which a non-empty `template_file` replaces.
// `now` is the time that the template's strftime_now reports, and `variables` are the user's for it.
TextFormat load_text_format(const Path& folder, const Path& template_file, std::time_t now, const Json& variables);

}  // namespace braid
