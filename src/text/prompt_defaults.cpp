#include "text/prompt_defaults.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/error.h"
#include "text/jinja/strings.h"

namespace braid::text {
namespace {

constexpr std::string_view kRecordOpening = "{#- Braid trained this model with these defaults: ";
constexpr std::string_view kRecordClosing = " -#}\n";
constexpr std::string_view kWrapperClosing = "{% endif %}";
constexpr std::array<std::string_view, 3> kSetByLlamaCpp{"enable_thinking", "date_string", "datetime"};

// Returns a Jinja string literal that uses only the escapes that both Jinja2 and llama.cpp read.
std::string jinja_string(std::string_view text) {
  std::string literal = "\"";
  for (const char character : text) {
    if (character == '\n') {
      literal += "\\n";
    } else if (character == '\r') {
      literal += "\\r";
    } else {
      if (character == '"' || character == '\\') literal += '\\';
      literal += character;
    }
  }
  return literal + '"';
}

std::string jinja_literal(const Json& value) {
  if (value.is_null()) return "none";
  if (value.is_string()) return jinja_string(value.get_ref<const std::string&>());
  if (!value.is_structured()) return to_line(value);
  std::vector<std::string> items;
  for (const auto& [key, item] : value.items())
    items.push_back(value.is_array() ? jinja_literal(item) : jinja_string(key) + ": " + jinja_literal(item));
  const std::string list = fmt::to_string(fmt::join(items, ", "));
  return value.is_array() ? "[" + list + "]" : "{ " + list + " }";
}

std::string alpaca_preamble(bool has_input) {
  return fmt::format("{}{}. Write a response that appropriately completes the request.\n\n", kAlpacaPrefix,
                     has_input ? ", paired with an input that provides further context" : "");
}

std::string variable_lines(const Json& variables, TemplateReader reader) {
  std::string lines;
  for (const auto& [name, value] : variables.items()) {
    // A variable that the reader always defines has to be overridden under another name.
    const bool is_predefined = name == "bos_token" || name == "eos_token" || name == "documents" ||
                               (reader == TemplateReader::llama_cpp && std::ranges::count(kSetByLlamaCpp, name) > 0);
    lines += fmt::format("{{%- set {0} = {1} if {1} is defined else {2} %}}\n", name,
                         is_predefined ? "override_" + name : name, jinja_literal(value));
  }
  return lines;
}

std::string system_turn_lines(const std::string& prompt) {
  return "{%- if not messages or messages[0]['role'] != 'system' %}\n"
         "  {%- set messages = [{'role': 'system', 'content': " +
         jinja_string(prompt) + "}] + messages %}\n{%- endif %}\n";
}

constexpr std::string_view kPlainLines = R"(  {%- for message in messages %}
    {{- message['content'] }}
    {%- if message['role'] == 'system' %}{{ "\n\n" }}{% elif message['role'] == 'assistant' %}{{ eos_token }}{% endif %}
  {%- endfor %}
)";

// A system message takes the place of the preamble. A message's input is its `input` key, or follows Alpaca's heading.
std::string alpaca_lines(bool splits_input) {
  const std::string heading = jinja_string(kAlpacaInputHeading);
  const std::string split =
      R"(      {%- elif message['input'] is not defined and "\n" in text and HEADING not in text %}
        {%- set text = text.split("\n")[0] + HEADING + text.split("\n")[1:] | join("\n") %}
)";
  const std::string lines = R"(  {%- for message in messages %}
    {%- set text = message['content'] %}
    {%- if message['role'] == 'system' %}
      {{- text + "\n\n" }}
    {%- elif message['role'] == 'assistant' %}
      {{- text + eos_token }}
    {%- else %}
      {%- if message['input'] is defined and message['input'] %}
        {%- set text = text + HEADING + message['input'] %}
)" + (splits_input ? split : "") +
                            "      {%- endif %}\n      {%- if loop.first %}\n        {{- " +
                            jinja_string(alpaca_preamble(true)) + " if HEADING in text else " +
                            jinja_string(alpaca_preamble(false)) + R"( }}
      {%- endif %}
      {{- "### Instruction:\n" + text + "\n\n### Response:\n" }}
    {%- endif %}
  {%- endfor %}
)";
  return jinja::replace(lines, "HEADING", heading, -1);
}

// Returns the part of the wrapper that precedes the model's own template.
std::string lines_before_template(const PromptDefaults& defaults, TemplateReader reader) {
  // Escapes '#' in the JSON, so that it cannot close the Jinja comment early.
  const std::string record = jinja::replace(to_line(defaults.to_json()), "#", "\\u0023", -1);
  std::string lines = fmt::format("{}{}{}", kRecordOpening, record, kRecordClosing);
  lines += variable_lines(defaults.variables, reader);
  if (defaults.system_prompt) lines += system_turn_lines(*defaults.system_prompt);
  if (defaults.layout == "chat") return lines;
  lines += "{%- if prompt_format is not defined or prompt_format != 'chat' %}\n";
  if (!defaults.text_prefix.empty()) lines += "  {{- " + jinja_string(defaults.text_prefix) + " }}\n";
  lines += defaults.layout == "plain" ? std::string(kPlainLines) : alpaca_lines(defaults.splits_input);
  return lines + "{%- else %}\n";
}

bool strip_suffix(std::string& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.resize(text.size() - suffix.size());
  return true;
}

}  // namespace

Json PromptDefaults::to_json() const {
  Json json = Json::object();
  if (system_prompt) json["system_prompt"] = *system_prompt;
  if (!variables.empty()) json["chat_template_kwargs"] = variables;
  if (plain_strings) json["prompt_format"] = "plain";
  if (alpaca_rows) json["alpaca_prompt"] = true;
  if (layout != "chat") json["layout"] = layout;
  if (!text_prefix.empty()) json["text_prefix"] = text_prefix;
  if (splits_input) json["splits_input"] = true;
  return json;
}

std::optional<PromptDefaults> PromptDefaults::from_json(const Json& json) {
  try {
    PromptDefaults defaults{.variables = json.value("chat_template_kwargs", Json::object()),
                            .plain_strings = json.value("prompt_format", "") == "plain",
                            .alpaca_rows = json.value("alpaca_prompt", false),
                            .layout = json.value("layout", "chat"),
                            .text_prefix = json.value("text_prefix", ""),
                            .splits_input = json.value("splits_input", false)};
    if (json.contains("system_prompt")) defaults.system_prompt = json["system_prompt"].get<std::string>();
    if (!defaults.variables.is_object()) return std::nullopt;
    return defaults;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::string with_defaults(std::string_view own_template, const PromptDefaults& defaults, TemplateReader reader) {
  std::string own(own_template);
  if (defaults == PromptDefaults{}) return own;
  const std::string before = lines_before_template(defaults, reader);
  if (defaults.layout == "chat") return before + own;
  // Jinja drops a template's trailing newline, so that newline must stay at the very end.
  const bool ends_line = strip_suffix(own, "\n");
  return fmt::format("{}{}{}{}", before, own, kWrapperClosing, ends_line ? "\n" : "");
}

PromptDefaults extract_defaults(std::string& source) {
  if (!source.starts_with(kRecordOpening)) return {};
  const std::string record = source.substr(kRecordOpening.size(), source.find(kRecordClosing) - kRecordOpening.size());
  std::optional<PromptDefaults> defaults;
  try {
    defaults = PromptDefaults::from_json(parse_json(record, "the chat template"));
  } catch (const InputError&) {
    return {};
  }
  if (!defaults) return {};
  std::string before = lines_before_template(*defaults, TemplateReader::llama_cpp);
  if (!source.starts_with(before)) before = lines_before_template(*defaults, TemplateReader::transformers);
  if (!source.starts_with(before)) return {};
  std::string own = source.substr(before.size());
  if (defaults->layout != "chat") {
    const bool ends_line = strip_suffix(own, "\n");
    const bool had_closing = strip_suffix(own, kWrapperClosing);
    if (!had_closing) return {};
    if (ends_line && !own.empty()) own += '\n';
  }
  source = std::move(own);
  return *defaults;
}

std::string alpaca_prompt(std::string_view instruction, std::string_view input) {
  return fmt::format("{}### Instruction:\n{}{}{}\n\n### Response:\n", alpaca_preamble(!input.empty()), instruction,
                     input.empty() ? "" : kAlpacaInputHeading, input);
}

}  // namespace braid::text
