#include "model/gguf/modelfile.h"

#include <fmt/ranges.h>

#include "base/log.h"
#include "model/gguf/chat_layout.h"
#include "text/jinja/strings.h"

namespace braid::gguf {
namespace {

// Quotes text as a Go string literal, which has escapes. A Modelfile has none, and its parser drops unprintable
// characters.
std::string go_literal(std::string_view text) {
  std::string literal = "\"";
  for (const std::string_view character : text::jinja::characters(text)) {
    if (character == "\n") {
      literal += "\\n";
    } else if (character == "\"" || character == "\\") {
      literal.append("\\").append(character);
    } else if (text::jinja::is_printable(text::jinja::code_point(character))) {
      literal += character;
    } else {
      for (const char byte : character) literal += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    }
  }
  return literal + '"';
}

// Each Go template action gets its own line, and trims the white space before it.
std::string action(std::string_view words) {
  return fmt::format("\n{{{{- {} }}}}", words);
}

std::string indented(std::string_view actions) {
  return text::jinja::replace(actions, "\n", "\n  ", -1);
}

std::string if_else(std::string_view condition, const std::string& then, const std::string& otherwise = {}) {
  if (then == otherwise) return then;
  return action(fmt::format("if {}", condition)) + indented(then) +
         (otherwise.empty() ? "" : action("else") + indented(otherwise)) + action("end");
}

std::string print_gap(std::string_view gap) {
  std::string actions;
  for (bool first = true; const std::string_view piece : text::jinja::split(gap, kSystemMark, -1)) {
    if (!first) actions += action("$.System");
    first = false;
    if (!piece.empty()) actions += action(go_literal(piece));
  }
  return actions;
}

// Ollama continues a final assistant message, so that message follows the `ending` gap, as a generated one would.
std::string go_template(const ChatLayout& layout, std::string_view added_bos) {
  const auto gap = [&](std::string ChatGaps::* which, std::string_view without = {}) {
    const auto of = [&](const ChatGaps& gaps) {
      const std::string_view text = gaps.*which;
      return print_gap(text.substr(text.starts_with(without) ? without.size() : 0));
    };
    return if_else("$.System", of(layout.with_system), of(layout.plain));
  };
  const std::string_view is_last = "eq (len (slice $.Messages $index)) 1";
  const std::string question =
      if_else("$previous", if_else(is_last, gap(&ChatGaps::last_question), gap(&ChatGaps::later_question)),
              if_else(is_last, gap(&ChatGaps::only_question, added_bos), gap(&ChatGaps::first_question, added_bos)));
  const std::string answer = if_else("$previous", if_else(is_last, gap(&ChatGaps::ending), gap(&ChatGaps::answer)),
                                     gap(&ChatGaps::opening_answer, added_bos));
  const std::string turn =
      if_else(R"(eq .Role "assistant")", answer, question) + action(".Content") + action("$previous = .Role");
  return action(R"($previous := "")") + action("range $index, $_ := .Messages") +
         indented(if_else(R"(ne .Role "system")", turn)) + action("end") +
         if_else(R"(ne $previous "assistant")", gap(&ChatGaps::ending));
}

std::string template_lines(const std::optional<text::ChatTemplate>& chat, std::string_view added_bos) {
  if (!chat) {
    log::warn("the model has no chat template, so Ollama will continue plain text, and llama.cpp will chat in ChatML");
    return "# The model has no chat template.\nTEMPLATE {{ .Prompt }}\n";
  }
  const std::optional<ChatLayout> layout = find_chat_layout(*chat);
  if (!layout) {
    log::warn(
        "the chat template does more than put fixed text around each message, so the Modelfile has no TEMPLATE. "
        "Write one before using Ollama; llama.cpp needs none");
    return "# Braid could not translate the chat template. Write a TEMPLATE here, or Ollama's prompts may be wrong.\n";
  }
  std::string lines;
  if (!layout->omissions.empty()) {
    const std::string omissions = fmt::format("{}", fmt::join(layout->omissions, "; "));
    log::note("Unlike the Modelfile's template for Ollama, the model's own {}.", omissions);
    lines = fmt::format("# Unlike this template, the model's own {}.\n", omissions);
  }
  return lines + fmt::format("TEMPLATE \"\"\"{}\"\"\"\n", go_template(*layout, added_bos));
}

}  // namespace

std::string modelfile(std::string_view gguf_name, const std::optional<text::ChatTemplate>& chat,
                      const TargetText& text) {
  std::string lines = fmt::format("FROM ./{}\n\n{}\n", gguf_name, template_lines(chat, text.added_bos));
  for (const std::string& stop : text.stops) {
    // A stop token that needs an escape cannot be written here, so it stops only through its id in the GGUF file.
    if (const std::string quoted = fmt::format("\"{}\"", stop); quoted == go_literal(stop))
      lines += fmt::format("PARAMETER stop {}\n", quoted);
  }
  return lines;
}

}  // namespace braid::gguf
