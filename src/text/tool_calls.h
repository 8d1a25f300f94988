#pragma once

#include <set>
#include <vector>

#include "base/json.h"
#include "text/chat_template.h"

namespace braid::text {

// How a family's models write their calls: each is a JSON object with a name and arguments.
struct ToolFormat {
  std::string_view opener;  // with none, calls are the whole answer
  std::string_view closer;
  std::string_view before_object;
  std::string_view arguments_key;

  // An answer that starts so has to go on with a call, of that tool or of any.
  std::string start_of_call(const std::optional<std::string>& tool) const;
};

// Null if the template writes calls in no way that is known here.
const ToolFormat* tool_format_of(const ChatTemplate& chat_template);

struct CalledTool {
  std::string name;
  std::string arguments;  // a JSON object
};

// Parts an answer into its content and its calls, as it arrives. What only looked like calls is content after all.
class ToolCallReader {
 public:
  ToolCallReader(const ToolFormat& format, std::set<std::string> offered)
      : format_(&format), offered_(std::move(offered)) {}

  // Both return what is now certain to be content.
  std::string add(std::string_view text);
  std::string finish();

  // Once it has finished.
  const std::vector<CalledTool>& calls() const { return calls_; }

 private:
  size_t start_of_possible_calls() const;
  bool take_call(const Json& call);

  const ToolFormat* format_;
  std::set<std::string> offered_;
  std::string held_;
  bool gave_content_ = false;
  std::vector<CalledTool> calls_;
};

}  // namespace braid::text
