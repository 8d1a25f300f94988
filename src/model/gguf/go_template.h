#pragma once

#include "model/gguf/tool_layout.h"

namespace braid::gguf {

// Quotes text as a Go string literal, which has escapes. A Modelfile has none, and its parser drops unprintable
// characters.
std::string go_literal(std::string_view text);

// Returns a chat template in Ollama's language. It leaves out `added_bos`, which Ollama puts first by itself.
std::string go_template(const ChatLayout& layout, const std::optional<ToolLayout>& tools, std::string_view added_bos);

}  // namespace braid::gguf
