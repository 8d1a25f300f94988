#pragma once

#include <string>
#include <string_view>

#include "text/chat_template.h"

namespace braid::text {

constexpr std::string_view kReasoningOpener = "<think>";
constexpr std::string_view kReasoningCloser = "</think>";

// Where a generation prompt leaves the think block.
enum class ThinkBlock {
  none,      // the template has no such block, or the prompt has closed it
  optional,  // the model may open one at the start of its completion
  open,      // the completion starts inside it
};

// `prompt_end` is the prompt, or enough of its end to hold a tag and the whitespace after it.
ThinkBlock think_block_after(const ChatTemplate& chat_template, std::string_view prompt_end);

// Returns the text that closes, with nothing in it, the block that a prompt has opened.
std::string empty_reasoning_after(std::string_view prompt_end);

// Splits a streamed completion into its reasoning and its answer, and drops the tags and the line breaks beside them.
class ReasoningSplitter {
 public:
  struct Parts {
    std::string reasoning;
    std::string answer;
  };

  explicit ReasoningSplitter(ThinkBlock block)
      : stage_(block == ThinkBlock::none ? Stage::answer : Stage::start), is_open_(block == ThinkBlock::open) {}

  // Returns the text whose part is now known. Nothing is held back after the last piece.
  Parts add(std::string_view text, bool is_last);

 private:
  enum class Stage { start, before_reasoning, reasoning, before_answer, answer };

  void read_start(bool is_last);
  void skip_line_breaks(Stage next);
  std::string take_reasoning(bool is_last);

  Stage stage_;
  bool is_open_;
  std::string pending_;
};

}  // namespace braid::text
