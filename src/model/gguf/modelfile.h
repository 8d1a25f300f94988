#pragma once

#include "model/gguf/text.h"

namespace braid::gguf {

// Ollama's description of the file `gguf_name` beside it. What its template leaves out is said there and in the log.
std::string modelfile(std::string_view gguf_name, const std::optional<text::ChatTemplate>& chat,
                      const TargetText& text);

}  // namespace braid::gguf
