#pragma once

#include "model/gguf/text.h"
#include "model/source/sampling_defaults.h"

namespace braid::gguf {

struct WeightFiles {
  Path model;
  Path adapter{};
};

// Returns an Ollama Modelfile. Any behaviour that its template leaves out is noted in the Modelfile and in the log.
std::string modelfile(const WeightFiles& files, const std::optional<text::ChatTemplate>& chat, const TargetText& text,
                      const model::SamplingDefaults& sampling);

}  // namespace braid::gguf
