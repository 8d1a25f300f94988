#include "text/reasoning.h"

#include <gtest/gtest.h>

#include "base/json.h"

namespace braid::text {
namespace {

// However the text is cut up, the parts must be the same.
void expect_split(ThinkBlock block, std::string_view text, std::string_view reasoning, std::string_view answer) {
  for (size_t step = 1; step <= text.size(); ++step) {
    ReasoningSplitter splitter(block);
    ReasoningSplitter::Parts all;
    for (size_t at = 0; at < text.size(); at += step) {
      const ReasoningSplitter::Parts parts = splitter.add(text.substr(at, step), at + step >= text.size());
      all.reasoning += parts.reasoning;
      all.answer += parts.answer;
    }
    EXPECT_EQ(all.reasoning, reasoning) << text << " in steps of " << step;
    EXPECT_EQ(all.answer, answer) << text << " in steps of " << step;
  }
}

TEST(Reasoning, TheModelOrThePromptOpensTheBlock) {
  expect_split(ThinkBlock::optional, "\n<think>\na\n\n</b\n</think>\n\n c</think>", "a\n\n</b", " c</think>");
  expect_split(ThinkBlock::optional, "<think>\n\n</think>\n\nb", "", "b");
  expect_split(ThinkBlock::open, "a\n</think>\n\nb", "a", "b");
  expect_split(ThinkBlock::open, "<think>a</think>b", "a", "b");
}

TEST(Reasoning, WhatIsCutOffIsAllReasoning) {
  expect_split(ThinkBlock::open, "a\n</thi", "a\n</thi", "");
  expect_split(ThinkBlock::optional, "<think>a", "a", "");
}

TEST(Reasoning, AnAnswerWithNoBlockIsUnchanged) {
  for (const char* text : {"\n a <think>b</think>", "<thi", "\n"}) expect_split(ThinkBlock::optional, text, "", text);
  expect_split(ThinkBlock::none, "<think>a</think>", "", "<think>a</think>");
}

TEST(Reasoning, TheEndOfThePromptSaysWhereTheBlockIs) {
  const ChatTemplate thinking("</think>", "test", Json::object(), 0);
  EXPECT_EQ(think_block_after(thinking, "assistant\n"), ThinkBlock::optional);
  EXPECT_EQ(think_block_after(thinking, "assistant\n<think>\n"), ThinkBlock::open);
  EXPECT_EQ(think_block_after(thinking, "<think>\n\n</think>\n\n"), ThinkBlock::none);
  EXPECT_EQ(think_block_after(thinking.with_source("plain"), "<think>"), ThinkBlock::none);
}

}  // namespace
}  // namespace braid::text
