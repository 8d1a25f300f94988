#pragma once

#include "model/gguf/text.h"

namespace braid::gguf {

// Returns the Ollama Modelfile for the file `gguf_name` beside it. Any behaviour that its template leaves out is noted
// in the Modelfile and in the log.
std::string modelfile(std::string_view gguf_name, const std::optional<text::ChatTemplate>& chat,
                      const TargetText& text);

}  // namespace braid::gguf
