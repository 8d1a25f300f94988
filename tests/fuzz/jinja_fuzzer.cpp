#include "base/json.h"
#include "tests/fuzz/fuzzer.h"
#include "text/chat_template.h"

void try_input(std::string_view input) {
  static const auto kVariables = braid::Json::parse(R"({
    "text": " Grüße, 世界 ", "numbers": [3, 1, 2, 1], "odd": "a'b\"c\\\n\u0000<&>", "bos_token": "<s>", "eos_token": "</s>",
    "people": [{"name": "bo", "age": 7, "pet": {"kind": "cat"}}, {"name": "Al", "age": 9}],
    "schema": {"type": "array", "items": {"type": "string"}, "default": null, "ratio": 1.0}})");
  static const auto kMessages = braid::Json::parse(R"([
    {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Warm?"},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "abcdef123", "function": {"name": "f", "arguments": {}}}]},
    {"role": "tool", "content": "21", "tool_call_id": "abcdef123"}, {"role": "assistant", "content": "<think>a</think>b"}])");
  braid::text::ChatTemplate(std::string(input), "fuzz", kVariables, 0).render(kMessages, kVariables["people"], true);
}
