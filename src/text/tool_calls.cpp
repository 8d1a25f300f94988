#include "text/tool_calls.h"

#include <sstream>

#include <fmt/format.h>

#include "text/text_stream.h"

namespace braid::text {
namespace {

constexpr ToolFormat kQwen{"<tool_call>", "</tool_call>", "\n", "arguments"};
constexpr ToolFormat kMistral{"[TOOL_CALLS]", "", "[", "arguments"};
constexpr ToolFormat kLlama{"", ";", "", "parameters"};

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

// The object or array that the text starts with, or else null.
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
  const std::string& own = chat_template.tool_use_source();
  const std::string& source = own.empty() ? chat_template.source() : own;
  const auto has = [&](std::string_view text) { return source.find(text) != std::string::npos; };
  // Later models of both families have kept the opener, and write no JSON object after it.
  if (has(kQwen.opener)) return has("<function=") || has("<arg_key>") ? nullptr : &kQwen;
  if (has(kMistral.opener)) return has("[ARGS]") ? nullptr : &kMistral;
  return has(R"("parameters": )") && has("ipython") ? &kLlama : nullptr;
}

// With the spaces before them, which templates put there.
size_t ToolCallReader::start_of_possible_calls() const {
  const std::string_view opener = format_->opener;
  if (opener.empty()) {
    const size_t first = held_.find_first_not_of(kSpaces);
    return !gave_content_ && (first == std::string::npos || held_[first] == '{') ? 0 : held_.size();
  }
  const size_t start = std::min(held_.find(opener), held_.size() - open_match_length(held_, opener));
  return std::string_view(held_).substr(0, start).find_last_not_of(kSpaces) + 1;
}

std::string ToolCallReader::add(std::string_view text) {
  held_ += text;
  std::string content = held_.substr(0, start_of_possible_calls());
  held_.erase(0, content.size());
  gave_content_ = gave_content_ || !content.empty();
  return content;
}

std::string ToolCallReader::finish() {
  std::string_view rest = held_;
  for (std::string_view next = rest; skip_marker(next, format_->opener); rest = next) {
    const Json value = take_json(next);
    const Json found = value.is_array() ? value : Json::array({value});
    const size_t before = calls_.size();
    if (found.empty() || !std::ranges::all_of(found, [&](const Json& call) { return take_call(call); })) {
      calls_.resize(before);
      break;
    }
    skip_marker(next, format_->closer);
  }
  return std::string(rest);
}

bool ToolCallReader::take_call(const Json& call) {
  const Json* name = call.is_object() ? find_member(call, "name") : nullptr;
  if (name == nullptr || !name->is_string() || !offered_.contains(*name)) return false;
  // Models mix the two up.
  const Json arguments = call.value("arguments", call.value("parameters", Json::object()));
  if (!arguments.is_object()) return false;
  calls_.push_back({*name, to_line(arguments)});
  return true;
}

}  // namespace braid::text
