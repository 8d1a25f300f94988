#pragma once

#include <set>
#include <vector>

#include "base/json.h"
#include "text/chat_template.h"

namespace braid::text {

// How a model family writes tool calls. Each call is a JSON object with a name and arguments.
struct ToolFormat {
  std::string_view opener;  // if empty, the tool calls are the whole completion
  std::string_view closer;
  std::string_view before_object;
  std::string_view arguments_key;

  // Returns a prefix that forces the completion to continue with a call of `tool`, or of any tool if none is given.
  std::string start_of_call(const std::optional<std::string>& tool) const;
};

// Returns null if the template's tool-call format is not a known one.
const ToolFormat* tool_format_of(const ChatTemplate& chat_template);

struct CalledTool {
  std::string name;
  std::string arguments;  // a JSON object
};

// Splits a streamed completion into content and tool calls. Text that only looked like a tool call ends up as content.
class ToolCallParser {
 public:
  ToolCallParser(const ToolFormat& format, std::set<std::string> offered)
      : format_(&format), offered_(std::move(offered)) {}

  // add() and finish() return the text that is now known to be content.
  std::string add(std::string_view text);
  std::string finish();

  // The calls are available after finish().
  const std::vector<CalledTool>& calls() const { return calls_; }

 private:
  size_t start_of_possible_calls() const;
  bool try_add_call(const Json& call);

  const ToolFormat* format_;
  std::set<std::string> offered_;
  std::string pending_;
  bool emitted_content_ = false;
  std::vector<CalledTool> calls_;
};

}  // namespace braid::text
