#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace braid::data {

constexpr size_t kMaxRowBytes = size_t{64} << 20;

// One row, cut out of its file and not yet parsed. Each is parsed alone, so that no row's types or keys affect
// another's, any thread can do it, and an error knows its line.
struct Record {
  enum class Kind : int64_t {
    json,
    cells,  // JSON too, but of a table, whose strings may spell other types
    fault,  // `text` says why this row cannot be read
  };

  int64_t line = 0;  // where it starts; in Parquet, its number
  Kind kind = Kind::json;
  std::string text;
  std::vector<int64_t> message_lines{};  // if it was put together from a row for each message

  static Record too_large(int64_t line);
  // A fault if `row` holds anything but UTF-8.
  static Record of(int64_t line, Kind kind, const Json& row);

  // An InputError gives the cause, and no place.
  Json parse() const;
};

class RecordReader {
 public:
  virtual ~RecordReader() = default;

  // Nothing at the end. Damage that leaves the next row's start unknown is an InputError with the file's name.
  virtual std::optional<Record> next() = 0;
};

}  // namespace braid::data
