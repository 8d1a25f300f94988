#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "data/readers/names.h"

namespace braid::data {

// This many bytes at the start of a file decide its format, and must contain a table's header.
constexpr size_t kStartBytes = 64 << 10;

constexpr const char* kHoldsNul = "holds a NUL byte: the file is damaged, or is UTF-16 and must be saved as UTF-8";

enum class Format { json, table, text, parquet, arrow, workbook, gzip, zstd };

// What a row of a text file is, in the order of kTextUnitNames.
enum class TextUnit { document, paragraph, line };
constexpr std::array<std::string_view, 3> kTextUnitNames{"document", "paragraph", "line"};
TextUnit text_unit_named(std::string_view name);

// Returns the file extension in lower case, ignoring a final .gz or .zst.
std::string extension_of(std::string_view name);
// Whether a file in a data folder is read. Source code is not, since it may be the script that made the data.
bool has_data_extension(std::string_view name);
// Whether the extension is that of plain text, markup or source code.
bool has_text_extension(std::string_view name);
bool has_markup_extension(std::string_view name);
bool has_workbook_extension(std::string_view name);

// Detects the format from the file's first bytes, and from its name where those are ambiguous. For an unsupported
// format, throws an InputError that says what the file is.
Format format_of(std::string_view name, std::string_view start, const KnownColumns& known);

struct TableHeader {
  size_t offset = 0;
  std::optional<char> separator;  // none if there is one column
  int known_columns = 0;
};

// Finds the first line that names known columns. Titles and notes may come before it, and may contain one such name.
std::optional<TableHeader> find_header(std::string_view start, const KnownColumns& known);

}  // namespace braid::data
