#pragma once

#include <string>
#include <string_view>

#include "text/channels.h"

namespace braid::text {

class ChatTemplate;

// How a model family marks its reasoning.
struct ReasoningTags {
  std::string_view opener;
  std::string_view closer;
  std::string_view empty_ending;  // closes an empty block after the opener and a line break
  bool has_channels = false;      // the reasoning and the answer are messages of their own: see channels.h
};

inline constexpr ReasoningTags kThinkTags{.opener = "<think>", .closer = "</think>", .empty_ending = "\n</think>\n\n"};

// Returns kThinkTags unless the template has tags of another kind.
const ReasoningTags& reasoning_tags_of(const ChatTemplate& chat_template);

// Where a generation prompt leaves the think block.
enum class ThinkBlock {
  none,      // the template has no such block, or the prompt has gone past it
  closed,    // the prompt ends with the closing tag, so the model writes any line break after it
  optional,  // the model may open one at the start of its completion
  open,      // the completion starts inside it
};

// The reasoning that a completion may start with.
struct ExpectedReasoning {
  const ReasoningTags* tags = &kThinkTags;
  ThinkBlock block = ThinkBlock::none;

  bool is_possible() const { return block == ThinkBlock::optional || block == ThinkBlock::open; }
};

// `prompt_end` is the prompt, or enough of its end to hold a tag and the whitespace after it.
ExpectedReasoning reasoning_after(const ChatTemplate& chat_template, std::string_view prompt_end);

// Returns the text that closes, with nothing in it, the block that a prompt has opened.
std::string empty_reasoning_after(const ReasoningTags& tags, std::string_view prompt_end);

// Returns a whole completion's text without the reasoning that ends in </think>, whoever opened it.
std::string_view without_reasoning(std::string_view text);

// Splits a streamed completion into its reasoning and its answer, and drops the tags and the line breaks beside them.
class ReasoningSplitter {
 public:
  explicit ReasoningSplitter(ExpectedReasoning expected);

  // Returns the text whose part is now known. Nothing is held back after the last piece.
  CompletionParts add(std::string_view text, bool is_last);

 private:
  enum class Stage { start, before_reasoning, reasoning, before_answer, answer };

  void read_start(bool is_last);
  void skip_line_breaks(Stage next);
  std::string take_reasoning(bool is_last);

  ExpectedReasoning expected_;
  Stage stage_ = Stage::answer;
  std::string pending_;
  ChannelSplitter channels_;
};

}  // namespace braid::text
