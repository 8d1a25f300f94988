#include "tests/fuzz/fuzzer.h"
#include "text/tokenizer.h"

// A tokenizer.json, a NUL, and a text.
void try_input(std::string_view input) {
  const std::string_view document = input.substr(0, input.find('\0'));
  const std::string_view text = input.substr(std::min(document.size() + 1, input.size()));
  const braid::text::Tokenizer tokenizer(InputFile(document).path);
  const std::vector<int32_t> any_ids(text.begin(), text.end());
  tokenizer.decode(any_ids, true);
  const auto [ids, ranges] = tokenizer.encode(text);
  require(ids.size() == ranges.size());
  for (const braid::text::ByteRange range : ranges) require(range.begin <= range.end && range.end <= text.size());
  for (const int32_t id : ids) {
    require(id >= 0 && id < tokenizer.size());
    tokenizer.bytes_of(id);
  }
  tokenizer.decode(ids, false);
}
