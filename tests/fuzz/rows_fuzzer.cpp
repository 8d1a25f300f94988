#include "base/json.h"
#include "data/readers/text_readers.h"
#include "tests/fuzz/fuzzer.h"

namespace {

// The records, and the error that ends them.
std::vector<std::pair<int64_t, std::string>> read_all(braid::data::Format format, std::string_view input,
                                                      size_t at_once) {
  const auto unit = static_cast<braid::data::TextUnit>(input.size() % braid::data::kTextUnitNames.size());
  const auto read = [&] {
    return std::string(std::exchange(input, input.substr(std::min(at_once, input.size()))).substr(0, at_once));
  };
  std::vector<std::pair<int64_t, std::string>> records;
  try {
    const auto reader = braid::data::read_json_or_text(format, unit, {"", read}, "fuzz");
    while (const auto record = reader->next()) records.emplace_back(record->line, record->text);
  } catch (const braid::InputError& error) {
    records.emplace_back(0, error.what());
  }
  return records;
}

}  // namespace

void try_input(std::string_view input) {
  const braid::data::Format format =
      braid::data::format_of(input.size() % 4 == 0 ? "a.txt" : "a", input, {"question", "answer"});
  if (format != braid::data::Format::json && format != braid::data::Format::text) return;
  const auto records = read_all(format, input, input.size());
  require(records == read_all(format, input, 3));
  for (const auto& [line, text] : records) braid::data::Record{line, braid::data::Record::Kind::json, text}.parse();
}
