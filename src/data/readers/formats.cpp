#include "data/readers/formats.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "base/files.h"
#include "data/readers/text_input.h"

namespace braid::data {
namespace {

constexpr int kLinesAboveHeader = 20;

constexpr std::array<std::pair<std::string_view, Format>, 6> kSignatures{{
    {"PAR1", Format::parquet},
    {"ARROW1", Format::arrow},
    {"\xFF\xFF\xFF\xFF", Format::arrow},
    {"\x1F\x8B", Format::gzip},
    {"\x28\xB5\x2F\xFD", Format::zstd},
    {"\x50\x2A\x4D\x18", Format::zstd},  // pzstd's
}};

constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kUnreadable{{
    {"\xFF\xFE", "is UTF-16 or UTF-32; save it as UTF-8"},
    {"\xFE\xFF", "is UTF-16; save it as UTF-8"},
    {"PK\x03\x04",
     "is a zip archive, or a spreadsheet whose name does not end in .xlsx; unpack it, or save it as XLSX or CSV"},
    {"\xD0\xCF\x11\xE0",
     "is an old or password-protected Office document; save it as XLSX with no password, or as CSV"},
    {"BZh91AY", "is compressed with bzip2; unpack it, or use gzip or zstd"},
    {"\xFD\x37zXZ", "is compressed with xz; unpack it, or use gzip or zstd"},
    {"%PDF-", "is a PDF; save its text as .txt"},
    {"version https://git-lfs", "is a Git LFS pointer; fetch the data with `git lfs pull`"},
}};

bool is_one_of(std::string_view extension, std::initializer_list<std::string_view> extensions) {
  return std::ranges::count(extensions, extension) > 0;
}

bool is_json_extension(std::string_view extension) {
  return is_one_of(extension, {".jsonl", ".json", ".ndjson"});
}

bool is_table_extension(std::string_view extension) {
  return is_one_of(extension, {".csv", ".tsv", ".tab"});
}

bool is_plain_text_extension(std::string_view extension) {
  return is_one_of(extension, {".txt", ".text"});
}

bool is_code_extension(std::string_view extension) {
  return is_one_of(extension,
                   {".py", ".c",   ".h",  ".cc",  ".cpp", ".hpp", ".cu",    ".rs",  ".go", ".java", ".kt", ".cs",
                    ".js", ".jsx", ".ts", ".tsx", ".rb",  ".php", ".swift", ".lua", ".sh", ".sql",  ".tex"});
}

// Looks for an object's first key, since a title or a text may start with a bracket too.
bool starts_rows_of_json(std::string_view text) {
  if (text.starts_with('[')) text = trim(text.substr(1));
  return text.starts_with('{') && trim(text.substr(1)).starts_with('"');
}

int count_known(std::string_view line, char separator, const KnownColumns& known) {
  std::set<std::string> found;
  for (const auto cell : std::views::split(line, separator)) {
    std::string_view name = trim({cell.begin(), cell.end()});
    if (name.size() > 1 && name.starts_with('"') && name.ends_with('"')) name = name.substr(1, name.size() - 2);
    if (known.contains(fold_name(name))) found.insert(fold_name(name));
  }
  return static_cast<int>(found.size());
}

TableHeader as_header(std::string_view line, const KnownColumns& known) {
  TableHeader header{.known_columns = count_known(line, '\n', known)};
  for (const char separator : {',', '\t', ';', '|'}) {
    if (const int count = count_known(line, separator, known); count > header.known_columns)
      header = {.separator = separator, .known_columns = count};
  }
  return header;
}

// Whether a .txt file's header is clearly that of a table. Spreadsheets save tab-separated tables as .txt.
bool stands_out_from_prose(const TableHeader& header) {
  const int signs =
      (header.separator == '\t' ? 1 : 0) + (header.offset == 0 ? 1 : 0) + (header.known_columns > 1 ? 1 : 0);
  return header.separator && signs > 1;
}

}  // namespace

std::string extension_of(std::string_view name) {
  Path file = fold_case(name);
  if (is_one_of(file.extension().native(), {".gz", ".gzip", ".zst", ".zstd"})) file = file.stem();
  return file.extension();
}

bool has_data_extension(std::string_view name) {
  const std::string extension = extension_of(name);
  return is_json_extension(extension) || is_table_extension(extension) || is_plain_text_extension(extension) ||
         extension == ".parquet" || extension == ".arrow" || has_workbook_extension(name) || has_markup_extension(name);
}

bool has_text_extension(std::string_view name) {
  return is_plain_text_extension(extension_of(name)) || is_code_extension(extension_of(name)) ||
         has_markup_extension(name);
}

bool has_markup_extension(std::string_view name) {
  return is_one_of(extension_of(name), {".md", ".markdown", ".mdx", ".rst"});
}

bool has_workbook_extension(std::string_view name) {
  return is_one_of(extension_of(name), {".xlsx", ".xlsm"});
}

TextUnit text_unit_named(std::string_view name) {
  const auto* found = std::ranges::find(kTextUnitNames, name);
  if (found == kTextUnitNames.end()) throw InputError("text_unit must be document, paragraph or line, not {}", name);
  return static_cast<TextUnit>(found - kTextUnitNames.begin());
}

Format format_of(std::string_view name, std::string_view start, const KnownColumns& known) {
  for (const auto& [signature, format] : kSignatures) {
    if (start.starts_with(signature)) return format;
  }
  if (start.starts_with("PK") && has_workbook_extension(name)) return Format::workbook;
  const auto refusal = [&](std::string_view cause) { return InputError("{}:1: {}", name, cause); };
  for (const auto& [signature, cause] : kUnreadable) {
    if (start.starts_with(signature)) throw refusal(cause);
  }
  if (start.starts_with(kByteOrderMark)) start.remove_prefix(kByteOrderMark.size());
  const std::string extension = extension_of(name);
  const std::string_view text = trim(start);
  if (starts_rows_of_json(text)) return Format::json;
  if (extension == ".tar" || extension == ".tgz") throw refusal("is a tar archive; unpack it, and name the folder");
  if (extension == ".parquet") throw refusal("does not start as Parquet does; it is damaged, or has the wrong name");
  if (text.substr(0, text.find('\n')).find('\0') != std::string_view::npos) throw refusal(kHoldsNul);
  const std::optional<TableHeader> header = find_header(start, known);
  if (has_text_extension(name))
    return is_plain_text_extension(extension) && header && stands_out_from_prose(*header) ? Format::table
                                                                                          : Format::text;
  if (text.empty() || is_json_extension(extension)) return Format::json;
  if (header) return Format::table;
  if (text.starts_with('{') || text.starts_with('[')) return Format::json;
  throw refusal(fmt::format(
      "it starts with {:?}, and no line there is a header with a column such as messages, question, instruction, "
      "prompt "
      "or text. Add one, or say what yours are called with --columns. Plain text needs a name that ends in .txt",
      text.substr(0, std::min<size_t>(100, text.find_first_of("\r\n")))));
}

std::optional<TableHeader> find_header(std::string_view start, const KnownColumns& known) {
  std::optional<TableHeader> found;
  int lines_left = kLinesAboveHeader + 1;
  for (size_t begin = 0, end = 0; begin < start.size() && lines_left > 0; begin = end + 1) {
    end = std::min(start.find_first_of("\r\n", begin), start.size());
    const std::string_view line = start.substr(begin, end - begin);
    if (line.find_first_not_of(" \t,;|") == std::string_view::npos) continue;
    --lines_left;
    TableHeader header = as_header(line, known);
    header.offset = begin;
    // A title may list column names too. A following line that has only known names then wins.
    if (found && found->known_columns > 1)
      return header.separator && header.known_columns > std::ranges::count(line, *header.separator) ? header : found;
    if (header.known_columns > 1 || (header.known_columns == 1 && !found)) {
      found = header;
      lines_left = 2;
    }
  }
  return found;
}

}  // namespace braid::data
