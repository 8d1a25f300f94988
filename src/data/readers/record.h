#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace braid::data {

constexpr size_t kMaxRowBytes = size_t{64} << 20;
// A ClassLabel column of the datasets library holds indices. This key of a row maps each such column to the name that
// its index stands for, or to null if the row is unlabelled.
constexpr const char* kClassNamesKey = "__class_names__";

// One row, cut out of its file and not yet parsed. Each is parsed alone, so that no row's types or keys affect
// another's, any thread can do it, and an error knows its line.
struct Record {
  enum class Kind : int64_t {
    json,
    cells,  // JSON of a table's row, whose strings may encode other types
    fault,  // `text` says why this row cannot be read
  };

  int64_t line = 0;  // the line where the row starts; in Parquet, the row number
  Kind kind = Kind::json;
  std::string text;
  std::vector<int64_t> message_lines{};  // each message's line, if the file has a row for each message

  static Record too_large(int64_t line);
  // Serialises `row`. Returns a fault record if it is too large or not valid UTF-8.
  static Record of(int64_t line, Kind kind, const Json& row);

  // Throws an InputError that gives the cause, without the file and line.
  Json parse() const;
};

class RecordReader {
 public:
  virtual ~RecordReader() = default;

  // Returns nullopt at the end. If damage leaves the next row's start unknown, throws an InputError with the file's
  // name.
  virtual std::optional<Record> next() = 0;
};

}  // namespace braid::data
