#include "text/reasoning.h"

#include <algorithm>
#include <utility>

#include "text/chat_template.h"
#include "text/text_stream.h"

namespace braid::text {
namespace {

constexpr std::string_view kSpacesBesideTags = " \n\r\t";

constexpr ReasoningTags kGemmaTags{.opener = "<|channel>thought", .closer = "<channel|>", .empty_ending = "<channel|>"};
constexpr ReasoningTags kMistralTags{.opener = "[THINK]", .closer = "[/THINK]", .empty_ending = "[/THINK]"};
constexpr ReasoningTags kHarmonyTags{
    .opener = "<|channel|>analysis<|message|>", .closer = kMessageEnd, .empty_ending = "", .has_channels = true};

bool mentions(const ChatTemplate& chat_template, std::string_view text) {
  return chat_template.source().find(text) != std::string::npos ||
         chat_template.tool_use_source().find(text) != std::string::npos;
}

bool mentions_either(const ChatTemplate& chat_template, const ReasoningTags& tags) {
  return mentions(chat_template, tags.opener) || mentions(chat_template, tags.closer);
}

}  // namespace

// An export's template holds its system prompt, which may speak of <think> whatever the family, so that comes last.
const ReasoningTags& reasoning_tags_of(const ChatTemplate& chat_template) {
  if (mentions(chat_template, kHarmonyTags.opener)) return kHarmonyTags;
  if (mentions(chat_template, kGemmaTags.closer)) return kGemmaTags;
  if (mentions(chat_template, kMistralTags.closer) && mentions(chat_template, "[INST]")) return kMistralTags;
  return kThinkTags;
}

ExpectedReasoning reasoning_after(const ChatTemplate& chat_template, std::string_view prompt_end) {
  const ReasoningTags& tags = reasoning_tags_of(chat_template);
  if (tags.has_channels)
    return {&tags, prompt_end.ends_with(kAssistantStart) ? ThinkBlock::optional : ThinkBlock::none};
  if (!mentions_either(chat_template, tags)) return {};
  if (prompt_end.ends_with(tags.closer)) return {&tags, ThinkBlock::closed};
  prompt_end = prompt_end.substr(0, prompt_end.find_last_not_of(kSpacesBesideTags) + 1);
  if (prompt_end.ends_with(tags.closer)) return {&tags, ThinkBlock::none};
  return {&tags, prompt_end.ends_with(tags.opener) ? ThinkBlock::open : ThinkBlock::optional};
}

std::string empty_reasoning_after(const ReasoningTags& tags, std::string_view prompt_end) {
  return std::string(prompt_end.ends_with('\n') ? tags.empty_ending : tags.closer);
}

std::string_view without_reasoning(std::string_view text) {
  const size_t closer = text.find(kThinkTags.closer);
  return closer == std::string_view::npos ? text : text.substr(closer + kThinkTags.closer.size());
}

ReasoningSplitter::ReasoningSplitter(ExpectedReasoning expected) : expected_(expected) {
  if (expected.is_possible()) stage_ = Stage::start;
  if (expected.block == ThinkBlock::closed) stage_ = Stage::before_answer;
}

CompletionParts ReasoningSplitter::add(std::string_view text, bool is_last) {
  if (expected_.tags->has_channels) return channels_.add(text, is_last);
  pending_ += text;
  CompletionParts parts;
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
  const std::string_view opener = expected_.tags->opener;
  if (start.starts_with(opener)) {
    pending_.erase(0, first + opener.size());
    stage_ = Stage::before_reasoning;
  } else if (is_last || !opener.starts_with(start)) {
    stage_ = expected_.block == ThinkBlock::open ? Stage::before_reasoning : Stage::answer;
  }
}

void ReasoningSplitter::skip_line_breaks(Stage next) {
  pending_.erase(0, pending_.find_first_not_of('\n'));
  if (!pending_.empty()) stage_ = next;
}

std::string ReasoningSplitter::take_reasoning(bool is_last) {
  const std::string_view tag = expected_.tags->closer;
  const size_t closer = pending_.find(tag);
  const bool is_closed = closer != std::string::npos;
  if (is_last && !is_closed) return std::exchange(pending_, {});
  const size_t end = is_closed ? closer : pending_.size() - partial_match_length(pending_, tag);
  std::string reasoning = pending_.substr(0, std::string_view(pending_).substr(0, end).find_last_not_of('\n') + 1);
  pending_.erase(0, is_closed ? closer + tag.size() : reasoning.size());
  if (is_closed) stage_ = Stage::before_answer;
  return reasoning;
}

}  // namespace braid::text
