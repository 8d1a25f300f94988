#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/json.h"
#include "vision/image.h"

// The three things that a row can mean, whatever shape its file gave it.
namespace braid::data {

struct ToolCall {
  Json call;                   // in OpenAI's form, with the arguments as an object
  std::string arguments_text;  // for templates that want them as a string
};

// A turn's content has this noncharacter, U+FDD0, in the place of each of its images.
constexpr std::string_view kImageMark = "\uFDD0";

struct TurnImage {
  std::string field;
  std::string source{};  // a path or a data URL; empty for a part that stands for an image of the row's column
  // Once it is opened:
  vision::SharedImage image{};
  std::string placeholder{};  // what the chat template writes for it
  std::string expansion{};    // and what takes that text's place
};

struct Turn {
  std::string field;  // where the row holds it, for errors
  std::string role;
  std::string content;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  Json other_keys = Json::object();  // such as tool_call_id, which only the template knows about
  bool is_masked = false;            // excluded from the loss by a weight of 0
  std::vector<TurnImage> images{};

  bool is_answer() const { return role == "assistant"; }
};

struct Conversation {
  std::string field;
  std::vector<Turn> turns;
  Json tools;               // an array, or null
  size_t prompt_turns = 0;  // the number of leading turns that were given as a prompt; their answers are not trained
  Json variables{};         // the row's own chat_template_kwargs, or null
};

// Text that needs no template. A `text` row is a completion with no prompt.
struct PlainText {
  std::string field;
  std::string prompt;
  std::string completion;
};

struct LabelledTokens {
  std::string field;
  std::vector<int32_t> tokens;
  std::vector<int32_t> labels;
};

using Row = std::variant<Conversation, PlainText, LabelledTokens>;

}  // namespace braid::data
