#include "text/tool_calls.h"

#include <gtest/gtest.h>

namespace braid::text {
namespace {

const ToolFormat* format_of(const std::string& source) {
  return tool_format_of(ChatTemplate(source, "test", Json::object(), 0));
}

// The content, and then each call. However the text is cut up, that must be the same.
std::vector<std::string> parts_of(const std::string& source, std::string_view answer) {
  std::vector<std::string> first;
  for (size_t step = 1; step <= answer.size(); ++step) {
    ToolCallParser reader(*format_of(source), {"f", "g"});
    std::vector<std::string> parts(1);
    for (size_t at = 0; at < answer.size(); at += step) parts[0] += reader.add(answer.substr(at, step));
    parts[0] += reader.finish();
    for (const auto& [name, arguments] : reader.calls()) parts.push_back(name + arguments);
    if (step == 1) first = parts;
    EXPECT_EQ(parts, first) << "in steps of " << step;
  }
  return first;
}

using Parts = std::vector<std::string>;
const std::string kQwen = "<tool_call>";
const std::string kMistral = "[TOOL_CALLS]";
const std::string kLlama = R"(ipython "parameters": )";

TEST(ToolCalls, QwenWritesEachBetweenMarkers) {
  EXPECT_EQ(parts_of(kQwen,
                     "Let me see.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"</tool_call>\"}}\n"
                     "</tool_call>\n<tool_call>\n{\"name\": \"g\"}\n</tool_call>"),
            (Parts{"Let me see.", R"(f{"a":"</tool_call>"})", "g{}"}));
}

TEST(ToolCalls, MistralWritesAList) {
  EXPECT_EQ(parts_of(kMistral, R"([TOOL_CALLS] [{"name": "f", "arguments": {"a": 1}, "id": "x"}, {"name": "g"}])"),
            (Parts{"", R"(f{"a":1})", "g{}"}));
}

TEST(ToolCalls, LlamaWritesNothingElse) {
  EXPECT_EQ(parts_of(kLlama, R"( {"name": "f", "parameters": {"a": 1}}; {"name": "g", "parameters": {}})"),
            (Parts{"", R"(f{"a":1})", "g{}"}));
}

TEST(ToolCalls, WhatIsNoCallStaysContent) {
  for (const auto& [source, answer] : std::vector<std::pair<std::string, std::string>>{
           {kQwen, "a < b, <tool \n"},
           {kQwen, R"(So <tool_call>{"name": "f", "arguments": {"a")"},
           {kQwen, R"(<tool_call>{"name": "other", "arguments": {}}</tool_call>)"},
           {kQwen, R"(<tool_call>{"name": "f", "arguments": 1e999}</tool_call>)"},
           {kMistral, R"([TOOL_CALLS][{"name": "f"}, 3])"},
           {kMistral, "[TOOL_CALLS][]"},
           {kLlama, R"({"city": "Paris"})"},
           {kLlama, R"(Write {"name": "f", "parameters": {}})"},
       })
    EXPECT_EQ(parts_of(source, answer), Parts{answer});
}

TEST(ToolCalls, OtherFormatsAreNotGuessed) {
  for (const char* source : {"plain", "<tool_call><function=", "[TOOL_CALLS][ARGS]"})
    EXPECT_EQ(format_of(source), nullptr);
}

}  // namespace
}  // namespace braid::text
