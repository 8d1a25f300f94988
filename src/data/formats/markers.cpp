#include "data/formats/markers.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "data/formats/field.h"

namespace braid::data {
namespace {

constexpr std::string_view kOpenResponse = "<tool_response>";
constexpr std::string_view kCloseResponse = "</tool_response>";

}  // namespace

// Markers have only letters and digits, which pass unchanged through Jinja filters such as trim and tojson.
Markers::Markers(std::string_view real_text, const text::ReasoningTags& tags)
    : tags_(tags), stem_(fmt::format("m{:016x}n", std::hash<std::string_view>()(real_text))) {}

Turn Markers::stand_in(const Turn& turn, size_t index) {
  Turn marked = turn;
  const std::string_view content = turn.content;
  if (turn.is_answer()) {
    marked.content = replace_around_think_tags(content, index);
  } else if (!turn.images.empty()) {
    marked.content.clear();
    for (bool is_first = true; const auto piece : content | std::views::split(kImageMark)) {
      if (!std::exchange(is_first, false)) marked.content += kImageMark;
      marked.content += replace({piece.begin(), piece.end()}, {index, Kind::content});
    }
  } else if (content.starts_with(kOpenResponse) && content.ends_with(kCloseResponse)) {
    // Qwen3's template treats this as a tool's turn, and keeps the reasoning before it.
    marked.content = fmt::format("{}{}{}", kOpenResponse, add({index, Kind::content}), kCloseResponse);
  } else {
    marked.content = replace(content, {index, Kind::content});
  }
  const std::string_view visible = trim(content);
  const bool ends_in_tag = visible.ends_with(text::kThinkTags.closer) || visible.ends_with(text::kThinkTags.opener);
  if (turn.tool_calls.empty() && (visible.empty() || ends_in_tag)) marked.content += add({index, Kind::filler});
  marked.reasoning = replace(turn.reasoning, {index, Kind::reasoning});
  for (ToolCall& tool_call : marked.tool_calls) {
    const Json arguments = {{"argument", add({index, Kind::tool_call})}};
    tool_call.call["function"]["arguments"] = arguments;
    tool_call.arguments_text = to_line(arguments);
  }
  return marked;
}

std::vector<Markers::Found> Markers::find_in(std::string_view text) const {
  std::vector<Found> found;
  for (size_t begin = text.find(stem_); begin != std::string_view::npos; begin = text.find(stem_, begin + 1)) {
    size_t piece = pieces_.size();
    const char* digits_end = std::from_chars(text.data() + begin + stem_.size(), text.data() + text.size(), piece).ptr;
    const size_t end = digits_end - text.data() + 1;
    // A marker that the template has truncated counts as not rendered.
    if (piece < pieces_.size() && text.substr(end - 1).starts_with('x'))
      found.push_back({{begin, end}, pieces_[piece], piece});
  }
  return found;
}

std::string Markers::add(Piece piece) {
  pieces_.push_back(piece);
  return fmt::format("{}{}x", stem_, pieces_.size() - 1);
}

std::string Markers::replace(std::string_view text, Piece piece) {
  std::string replaced(text);
  if (const std::string_view words = trim(text); !words.empty()) {
    replaced.replace(words.data() - text.data(), words.size(), add(piece));
  }
  return replaced;
}

// Templates split answers at think tags, so the text between each two tags gets a marker of its own.
std::string Markers::replace_around_think_tags(std::string_view content, size_t turn) {
  const text::ReasoningTags& tags = content.find(tags_.closer) != std::string_view::npos ? tags_ : text::kThinkTags;
  const size_t last_close = content.rfind(tags.closer);
  const char bracket = tags.closer.front();
  std::string replaced;
  size_t done = 0;
  for (size_t at = content.find(bracket); at != std::string_view::npos; at = content.find(bracket, at + 1)) {
    const std::string_view tag = content.substr(at).starts_with(tags.opener) ? tags.opener : tags.closer;
    if (!content.substr(at).starts_with(tag)) continue;
    const bool is_reasoning = last_close != std::string_view::npos && at <= last_close;
    replaced += replace(content.substr(done, at - done), {turn, is_reasoning ? Kind::reasoning : Kind::content});
    replaced += tag;
    done = at + tag.size();
  }
  return replaced + replace(content.substr(done), {turn, Kind::content});
}

}  // namespace braid::data
