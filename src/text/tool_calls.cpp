#include "text/tool_calls.h"

#include <sstream>

#include <fmt/format.h>

#include "text/text_stream.h"

namespace braid::text {
namespace {

constexpr ToolFormat kQwen{
    .opener = "<tool_call>", .closer = "</tool_call>", .before_object = "\n", .arguments_key = "arguments"};
constexpr ToolFormat kMistral{
    .opener = "[TOOL_CALLS]", .closer = "", .before_object = "[", .arguments_key = "arguments"};
constexpr ToolFormat kLlama{.opener = "", .closer = ";", .before_object = "", .arguments_key = "parameters"};

constexpr std::string_view kSpaces = " \n\r\t";

void skip_spaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
}

bool skip_marker(std::string_view& text, std::string_view marker) {
  skip_spaces(text);
  if (!text.starts_with(marker)) return false;
  text.remove_prefix(marker.size());
  skip_spaces(text);
  return true;
}

// Consumes and returns the JSON object or array at the start of `text`. Returns null if there is none.
Json take_json(std::string_view& text) {
  if (!text.starts_with('{') && !text.starts_with('[')) return nullptr;
  std::istringstream stream{std::string(text)};
  Json value;
  try {
    stream >> value;
  } catch (const Json::exception&) {
    return nullptr;
  }
  text.remove_prefix(stream.tellg());
  return value;
}

}  // namespace

std::string ToolFormat::start_of_call(const std::optional<std::string>& tool) const {
  const std::string start = fmt::format(R"({}{}{{"name": )", opener, before_object);
  return tool ? fmt::format(R"({}{}, "{}":)", start, to_line(*tool), arguments_key) : start + '"';
}

const ToolFormat* tool_format_of(const ChatTemplate& chat_template) {
  const std::string& tool_use = chat_template.tool_use_source();
  const std::string& source = tool_use.empty() ? chat_template.source() : tool_use;
  const auto has = [&](std::string_view text) { return source.find(text) != std::string::npos; };
  // Later Qwen and Mistral models use the same opener, but do not follow it with a JSON object.
  if (has(kQwen.opener)) return has("<function=") || has("<arg_key>") ? nullptr : &kQwen;
  if (has(kMistral.opener)) return has("[ARGS]") ? nullptr : &kMistral;
  return has(R"("parameters": )") && has("ipython") ? &kLlama : nullptr;
}

// Returns the offset in pending_ where tool calls may start, including the whitespace that templates put before them.
size_t ToolCallParser::start_of_possible_calls() const {
  const std::string_view opener = format_->opener;
  if (opener.empty()) {
    const size_t first = pending_.find_first_not_of(kSpaces);
    return !emitted_content_ && (first == std::string::npos || pending_[first] == '{') ? 0 : pending_.size();
  }
  const size_t start = std::min(pending_.find(opener), pending_.size() - partial_match_length(pending_, opener));
  return std::string_view(pending_).substr(0, start).find_last_not_of(kSpaces) + 1;
}

std::string ToolCallParser::add(std::string_view text) {
  pending_ += text;
  std::string content = pending_.substr(0, start_of_possible_calls());
  pending_.erase(0, content.size());
  emitted_content_ = emitted_content_ || !content.empty();
  return content;
}

std::string ToolCallParser::finish() {
  std::string_view rest = pending_;
  for (std::string_view next = rest; skip_marker(next, format_->opener); rest = next) {
    const Json value = take_json(next);
    const Json found = value.is_array() ? value : Json::array({value});
    const size_t before = calls_.size();
    if (found.empty() || !std::ranges::all_of(found, [&](const Json& call) { return try_add_call(call); })) {
      calls_.resize(before);
      break;
    }
    skip_marker(next, format_->closer);
  }
  return std::string(rest);
}

bool ToolCallParser::try_add_call(const Json& call) {
  const Json* name = call.is_object() ? find_member(call, "name") : nullptr;
  if (name == nullptr || !name->is_string() || !offered_.contains(*name)) return false;
  // Models confuse the two keys, so both are accepted.
  const Json arguments = call.value("arguments", call.value("parameters", Json::object()));
  if (!arguments.is_object()) return false;
  calls_.push_back({.name = *name, .arguments = to_line(arguments)});
  return true;
}

}  // namespace braid::text
