#pragma once

#include <array>
#include <string_view>

// The files that a GGUF export may have.
namespace braid::gguf {

constexpr std::string_view kGgufFile = "model.gguf";
constexpr std::string_view kProjectorFile = "mmproj.gguf";
constexpr std::string_view kAdapterFile = "adapter.gguf";
constexpr std::string_view kTemplateFile = "chat_template.jinja";
constexpr std::string_view kModelfile = "Modelfile";
constexpr std::array kExportedFiles{kGgufFile, kProjectorFile, kAdapterFile, kTemplateFile, kModelfile};

}  // namespace braid::gguf
