#include "data/readers/record.h"

#include "base/json.h"
#include "data/readers/formats.h"

namespace braid::data {
namespace {

constexpr const char* kNotUtf8 = "the row is not UTF-8; save the file as UTF-8";

}  // namespace

Record Record::too_large(int64_t line) {
  return {line, Kind::fault, fmt::format("the row is larger than the limit of {} MiB", kMaxRowBytes >> 20)};
}

Record Record::of(int64_t line, Kind kind, const Json& row) {
  try {
    Record record{line, kind, row.dump()};
    return record.text.size() > kMaxRowBytes ? too_large(line) : std::move(record);
  } catch (const Json::type_error&) {
    return {line, Kind::fault, kNotUtf8};
  }
}

Json Record::parse() const {
  if (kind == Kind::fault) throw InputError("{}", text);
  if (text.find('\0') != std::string::npos) throw InputError("{}", kHoldsNul);
  try {
    return parse_json(text, "");
  } catch (const InputError& error) {
    std::string message(trim(std::string_view(error.what()).substr(1)));
    if (message.find("ill-formed UTF-8") != std::string::npos) throw InputError("{}", kNotUtf8);
    // The parser counts lines from the row's start, and goes on to quote the user's bytes unescaped.
    constexpr std::string_view kAtLine = "parse error at line ";
    if (const size_t at = message.find(kAtLine); at != std::string::npos) {
      size_t digits = 0;
      const int64_t in_file = line - 1 + std::stoll(message.substr(at + kAtLine.size()), &digits);
      message.replace(at + kAtLine.size(), digits, std::to_string(in_file));
    }
    const bool has_nan = message.find("invalid literal") != std::string::npos && text.find("NaN") != std::string::npos;
    throw InputError("{}{}", message.substr(0, message.find("; last read")), has_nan ? "; write null for NaN" : "");
  }
}

}  // namespace braid::data
