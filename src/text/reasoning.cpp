#include "text/reasoning.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "text/text_stream.h"

namespace braid::text {
namespace {

constexpr std::string_view kSpacesBesideTags = " \n\r\t";

}  // namespace

ThinkBlock think_block_after(const ChatTemplate& chat_template, std::string_view prompt_end) {
  const auto has = [&](std::string_view tag) {
    return chat_template.source().find(tag) != std::string::npos ||
           chat_template.tool_use_source().find(tag) != std::string::npos;
  };
  prompt_end = prompt_end.substr(0, prompt_end.find_last_not_of(kSpacesBesideTags) + 1);
  if ((!has(kReasoningOpener) && !has(kReasoningCloser)) || prompt_end.ends_with(kReasoningCloser))
    return ThinkBlock::none;
  return prompt_end.ends_with(kReasoningOpener) ? ThinkBlock::open : ThinkBlock::optional;
}

std::string empty_reasoning_after(std::string_view prompt_end) {
  return prompt_end.ends_with('\n') ? fmt::format("\n{}\n\n", kReasoningCloser) : std::string(kReasoningCloser);
}

ReasoningSplitter::Parts ReasoningSplitter::add(std::string_view text, bool is_last) {
  pending_ += text;
  Parts parts;
  if (stage_ == Stage::start) read_start(is_last);
  if (stage_ == Stage::before_reasoning) skip_line_breaks(Stage::reasoning);
  if (stage_ == Stage::reasoning) parts.reasoning = take_reasoning(is_last);
  if (stage_ == Stage::before_answer) skip_line_breaks(Stage::answer);
  if (stage_ == Stage::answer) parts.answer = std::exchange(pending_, {});
  return parts;
}

// Looks for the opening tag, which a model may write even if the prompt already has.
void ReasoningSplitter::read_start(bool is_last) {
  const size_t first = std::min(pending_.find_first_not_of(kSpacesBesideTags), pending_.size());
  const std::string_view start = std::string_view(pending_).substr(first);
  if (start.starts_with(kReasoningOpener)) {
    pending_.erase(0, first + kReasoningOpener.size());
    stage_ = Stage::before_reasoning;
  } else if (is_last || !kReasoningOpener.starts_with(start)) {
    stage_ = is_open_ ? Stage::before_reasoning : Stage::answer;
  }
}

void ReasoningSplitter::skip_line_breaks(Stage next) {
  pending_.erase(0, pending_.find_first_not_of('\n'));
  if (!pending_.empty()) stage_ = next;
}

std::string ReasoningSplitter::take_reasoning(bool is_last) {
  const size_t closer = pending_.find(kReasoningCloser);
  const bool is_closed = closer != std::string::npos;
  if (is_last && !is_closed) return std::exchange(pending_, {});
  const size_t end = is_closed ? closer : pending_.size() - partial_match_length(pending_, kReasoningCloser);
  std::string reasoning = pending_.substr(0, std::string_view(pending_).substr(0, end).find_last_not_of('\n') + 1);
  pending_.erase(0, is_closed ? closer + kReasoningCloser.size() : reasoning.size());
  if (is_closed) stage_ = Stage::before_answer;
  return reasoning;
}

}  // namespace braid::text
