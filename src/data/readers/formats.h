#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "data/readers/names.h"

namespace braid::data {

// So much of a file decides its format, and must hold a table's header.
constexpr size_t kStartBytes = 64 << 10;

constexpr const char* kHoldsNul = "holds a NUL byte: the file is damaged, or is UTF-16 and must be saved as UTF-8";

enum class Format { json, table, text, parquet, gzip, zstd };

// What a row of a text file is, in the order of kTextUnitNames.
enum class TextUnit { document, paragraph, line };
constexpr std::array<std::string_view, 3> kTextUnitNames{"document", "paragraph", "line"};
TextUnit text_unit_named(std::string_view name);

// The name's ending in lower case, before any .gz or .zst.
std::string ending_of(std::string_view name);
// Whether a folder's file is read. Source code is not, since it is as likely to be the script that made the data.
bool has_data_ending(std::string_view name);
// Plain text, markup or source code.
bool has_text_ending(std::string_view name);
bool has_markup_ending(std::string_view name);

// By the contents, and by the name only where those could be either text or a table. An InputError says what it is.
Format format_of(std::string_view name, std::string_view start, const KnownColumns& known);

struct TableHeader {
  size_t offset = 0;
  std::optional<char> separator;  // none if there is one column
  int known_columns = 0;
};

// The first line that names known columns. Titles and notes may stand above it, and may have one such word.
std::optional<TableHeader> find_header(std::string_view start, const KnownColumns& known);

}  // namespace braid::data
