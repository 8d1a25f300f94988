#include "model/gguf/modelfile.h"

#include <fmt/ranges.h>

#include "base/log.h"
#include "model/gguf/go_template.h"

namespace braid::gguf {
namespace {

bool offers_tools(const text::ChatTemplate& chat) {
  const Json tools = Json::parse(R"([{"type": "function", "function": {"name": "now", "description": "The time",
                                      "parameters": {"type": "object", "properties": {}}}}])");
  const Json question = Json::array({{{"role", "user"}, {"content", "When?"}}});
  const std::optional<std::string> with_tools = render_offering(chat, question, {tools});
  return with_tools && with_tools != render_offering(chat, question, {});
}

std::string template_lines(const std::optional<text::ChatTemplate>& chat, std::string_view added_bos) {
  if (!chat) {
    log::warn("the model has no chat template, so Ollama will continue plain text, and llama.cpp will chat in ChatML");
    return "# The model has no chat template.\nTEMPLATE {{ .Prompt }}\n";
  }
  std::optional<ChatLayout> layout = find_chat_layout(*chat);
  if (!layout) {
    log::warn(
        "the chat template does more than put fixed text around each message, so the Modelfile has no TEMPLATE. "
        "Write one before using Ollama; llama.cpp needs none");
    return "# Braid could not translate the chat template. Write a TEMPLATE here, or Ollama's prompts may be wrong.\n";
  }
  const std::optional<ToolLayout> tools = find_tool_layout(*chat);
  if (!tools && offers_tools(*chat)) layout->omissions.emplace_back("offers tools");
  std::string lines;
  if (!layout->omissions.empty()) {
    const std::string omissions = fmt::format("{}", fmt::join(layout->omissions, "; "));
    log::note("The model's own template does more than the Modelfile's, which Ollama uses. It {}.", omissions);
    lines = fmt::format("# Unlike this template, the model's own {}.\n", omissions);
  }
  return lines + fmt::format("TEMPLATE \"\"\"{}\"\"\"\n", go_template(*layout, tools, added_bos));
}

}  // namespace

std::string modelfile(const WeightFiles& files, const std::optional<text::ChatTemplate>& chat, const TargetText& text,
                      const model::SamplingDefaults& sampling) {
  if (const std::string& path = files.model.native(); go_literal(path) != '"' + path + '"')
    throw InputError("a Modelfile cannot name {}, which has a quote, a backslash or a control character",
                     go_literal(path));
  std::string lines = fmt::format("FROM {}\n", files.model);
  if (!files.adapter.empty()) lines += fmt::format("ADAPTER {}\n", files.adapter);
  lines += fmt::format("\n{}\n", template_lines(chat, text.added_bos));
  for (const std::string& stop : text.stops) {
    // A stop token that needs an escape cannot be written here, so it stops only through its id in the GGUF file.
    if (const std::string quoted = fmt::format("\"{}\"", stop); quoted == go_literal(stop))
      lines += fmt::format("PARAMETER stop {}\n", quoted);
  }
  // Ollama's own default penalises repeated tokens, which spoils JSON, code and quotations.
  for (const auto& [name, value] :
       {std::pair("temperature", sampling.temperature), std::pair("top_k", sampling.top_k),
        std::pair("top_p", sampling.top_p), std::pair("min_p", sampling.min_p),
        std::pair("repeat_penalty", std::optional(sampling.repetition_penalty.value_or(1)))}) {
    if (value) lines += fmt::format("PARAMETER {} {}\n", name, *value);
  }
  return lines;
}

}  // namespace braid::gguf
