#include "model/gguf/go_template.h"

#include <fmt/format.h>

#include "text/jinja/strings.h"

namespace braid::gguf {
namespace {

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

std::string print_text(std::string_view text) {
  return text.empty() ? "" : action(go_literal(text));
}

// Prints text in which each `mark` stands for `actions`.
std::string print_marked(std::string_view text, std::string_view mark, const std::string& actions,
                         const auto& print_piece) {
  std::string all;
  for (bool first = true; const std::string_view piece : text::jinja::split(text, mark, -1)) {
    if (!first) all += actions;
    first = false;
    all += print_piece(piece);
  }
  return all;
}

std::string for_each_of(std::string_view list, std::string_view between, const std::string& body) {
  return action(fmt::format("range $item, $_ := {}", list)) + indented(if_else("$item", print_text(between)) + body) +
         action("end");
}

// Ollama writes JSON with no spaces, and chat templates with one after each comma and colon. This adds them.
std::string define_spaced_json() {
  const std::string outside_escapes = if_else(R"(eq $byte "\\")", action("$escaped = true")) +
                                      if_else(R"(eq $byte "\"")", action("$quoted = not $quoted")) +
                                      if_else(R"x(and (not $quoted) (eq $byte "," ":"))x", print_text(" "));
  const std::string each_byte = action("$byte := slice (slice $ $at) 0 1") + action("$byte") +
                                if_else("$escaped", action("$escaped = false"), outside_escapes);
  return action(R"(define "spaced")") +
         indented(action("$quoted := false") + action("$escaped := false") + action("range $at := len .") +
                  indented(each_byte) + action("end")) +
         action("end");
}

std::string print_json(std::string_view value) {
  return action(fmt::format(R"x(template "spaced" (json {}))x", value));
}

class GoTemplateWriter {
 public:
  GoTemplateWriter(const ChatLayout& layout, const std::optional<ToolLayout>& tools, std::string_view added_bos)
      : layout_(layout), tools_(tools), added_bos_(added_bos) {}

  std::string write() const {
    const std::string turn = if_else(R"(eq .Role "assistant")", before_answer(), before_question()) +
                             action(".Content") + calls() + action("$previous = .Role");
    const std::string ending = tools_ ? if_else(kAfterResult, print_text(tools_->calls.ending), gap(&ChatGaps::ending))
                                      : gap(&ChatGaps::ending);
    return (tools_ ? define_spaced_json() + call_tag() : "") + action(R"($previous := "")") +
           action("range $index, $_ := .Messages") + indented(if_else(R"(ne .Role "system")", turn)) + action("end") +
           if_else(R"(ne $previous "assistant")", ending);
  }

 private:
  static constexpr std::string_view kIsLast = "eq (len (slice $.Messages $index)) 1";
  static constexpr std::string_view kAfterResult = R"(eq $previous "tool")";

  std::string gap(std::string ChatGaps::* which, std::string_view without = {}) const {
    const std::string list = tools_ ? for_each_of("$.Tools", tools_->between_tools, print_json(".")) : "";
    const auto of_gaps = [&](const ChatGaps& gaps) {
      const std::string_view text = gaps.*which;
      return print_marked(text.substr(text.starts_with(without) ? without.size() : 0), kSystemMark, action("$.System"),
                          [&](std::string_view piece) { return print_marked(piece, kToolsMark, list, print_text); });
    };
    const auto of_layout = [&](const ChatLayout& layout) {
      return if_else("$.System", of_gaps(layout.with_system), of_gaps(layout.plain));
    };
    return tools_ ? if_else("$.Tools", of_layout(tools_->chat), of_layout(layout_)) : of_layout(layout_);
  }

  std::string before_question() const {
    std::string question = if_else(
        "$previous", if_else(kIsLast, gap(&ChatGaps::last_question), gap(&ChatGaps::later_question)),
        if_else(kIsLast, gap(&ChatGaps::only_question, added_bos_), gap(&ChatGaps::first_question, added_bos_)));
    if (!tools_) return question;
    const CallGaps& calls = tools_->calls;
    return if_else(R"(eq .Role "tool")",
                   if_else(kAfterResult, print_text(calls.between_results), print_text(calls.before_first_result)),
                   question);
  }

  // Ollama continues a final assistant message, so that message follows the `ending` gap, as a generated one would.
  std::string before_answer() const {
    std::string answer = if_else("$previous", if_else(kIsLast, gap(&ChatGaps::ending), gap(&ChatGaps::answer)),
                                 gap(&ChatGaps::opening_answer, added_bos_));
    return tools_ ? if_else(kAfterResult, print_text(tools_->calls.before_answer), answer) : answer;
  }

  std::string calls() const {
    if (!tools_) return "";
    const CallGaps& calls = tools_->calls;
    const std::string one =
        action(".Function.Name") + print_text(calls.before_arguments) + print_json(".Function.Arguments");
    return if_else(".ToolCalls",
                   if_else(".Content", print_text(calls.after_text), print_text(calls.before_first_call)) +
                       for_each_of(".ToolCalls", calls.between_calls, one));
  }

  // Ollama finds calls in an answer by the plain text that follows the template's first test of .ToolCalls.
  std::string call_tag() const {
    std::string tag = tools_->calls.before_first_call.substr(0, tools_->calls.before_first_call.find_first_of("{\""));
    std::erase(tag, '\n');
    return go_literal(tag) == '"' + tag + '"' ? action("if and false .ToolCalls") + tag + action("end") : "";
  }

  const ChatLayout& layout_;
  const std::optional<ToolLayout>& tools_;
  std::string_view added_bos_;
};

}  // namespace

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

std::string go_template(const ChatLayout& layout, const std::optional<ToolLayout>& tools, std::string_view added_bos) {
  return GoTemplateWriter(layout, tools, added_bos).write();
}

}  // namespace braid::gguf
