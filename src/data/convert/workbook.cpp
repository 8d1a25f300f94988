#include "data/convert/workbook.h"

#include <charconv>
#include <chrono>
#include <cmath>
#include <memory>
#include <regex>

#include <fmt/chrono.h>
#include <pugixml.hpp>
#include <zip.h>

#include "base/files.h"
#include "data/readers/names.h"

namespace braid::data {
namespace {

constexpr int64_t kMaxUnpackedBytes = int64_t{512} << 20;

// A workbook is a zip archive of XML parts.
class Package {
 public:
  explicit Package(std::string_view bytes) {
    zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
    archive_.reset(zip_open_from_source(source, ZIP_RDONLY, nullptr));
    if (archive_) return;
    zip_source_free(source);
    throw InputError("is cut off or damaged: it is not a whole zip archive");
  }

  // Counts text that is made from the file, since a few bytes of it can stand for very many.
  void spend(uint64_t bytes) {
    if (bytes > bytes_left_)
      throw InputError("unpacks to more than {} MiB; save it as CSV or Parquet", kMaxUnpackedBytes >> 20);
    bytes_left_ -= bytes;
  }

  pugi::xml_document read(const std::string& part) {
    zip_stat_t entry;
    if (zip_stat(archive_.get(), part.c_str(), ZIP_FL_NOCASE, &entry) != 0)
      throw InputError("is damaged, or is not a workbook: it has no {:?}", part);
    spend(entry.size);
    // Asking for one byte more makes the library reach the end, where it compares the checksum.
    std::string xml(entry.size + 1, '\0');
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive_.get(), entry.index, 0),
                                                                 zip_fclose);
    const bool is_whole = file && zip_fread(file.get(), xml.data(), xml.size()) == std::ssize(xml) - 1 &&
                          zip_fread(file.get(), &xml.back(), 1) == 0;
    pugi::xml_document document;
    if (!is_whole || !document.load_buffer(xml.data(), entry.size, pugi::parse_default | pugi::parse_ws_pcdata_single))
      throw InputError("is damaged: its part {:?} cannot be read", part);
    return document;
  }

 private:
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive_{nullptr, zip_discard};
  uint64_t bytes_left_ = kMaxUnpackedBytes;
};

// Some programs write a namespace prefix before every name.
bool is_named(std::string_view name, std::string_view local) {
  return name.substr(name.find(':') + 1) == local;
}

std::vector<pugi::xml_node> children(pugi::xml_node parent, std::string_view name) {
  std::vector<pugi::xml_node> found;
  std::ranges::copy_if(parent.children(), std::back_inserter(found),
                       [&](pugi::xml_node node) { return is_named(node.name(), name); });
  return found;
}

pugi::xml_node child(pugi::xml_node parent, std::string_view name) {
  return parent.find_child([&](pugi::xml_node node) { return is_named(node.name(), name); });
}

// Excel writes a control character as _x000D_, and a literal underscore before such a pattern as _x005F_.
std::string unescaped(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    uint8_t code = 0;
    const bool is_escape = text.starts_with("_x00") && text.size() >= 7 && text[6] == '_' &&
                           std::from_chars(&text[4], &text[6], code, 16).ptr == &text[6] && code > 0 && code < 0x80;
    plain += is_escape ? static_cast<char>(code) : text[0];
    text.remove_prefix(is_escape ? 7 : 1);
  }
  return plain;
}

// Text in several fonts is a list of runs. Phonetic guides, which also hold text, are left out.
std::string rich_text(pugi::xml_node item) {
  std::string text = child(item, "t").child_value();
  for (const pugi::xml_node run : children(item, "r")) text += child(run, "t").child_value();
  return unescaped(text);
}

enum class NumberStyle { plain, percent, date };

NumberStyle style_of_format(const std::string& code) {
  static const std::regex kLiteral(R"("[^"]*"|\[[^\]]*\]|[\\_*].|General)", std::regex::icase);
  const std::string symbols = fold_case(std::regex_replace(code.substr(0, 255), kLiteral, ""));
  if (symbols.find_first_of("ymdhs") != std::string::npos) return NumberStyle::date;
  return symbols.find('%') != std::string::npos ? NumberStyle::percent : NumberStyle::plain;
}

std::vector<NumberStyle> read_styles(pugi::xml_node styles) {
  std::map<int, NumberStyle> formats{{9, NumberStyle::percent}, {10, NumberStyle::percent}};
  for (const auto& [first, last] : {std::pair(14, 22), std::pair(27, 36), std::pair(45, 47), std::pair(50, 58)}) {
    for (int id = first; id <= last; ++id) formats[id] = NumberStyle::date;
  }
  for (const pugi::xml_node format : children(child(styles, "numFmts"), "numFmt"))
    formats[format.attribute("numFmtId").as_int()] = style_of_format(format.attribute("formatCode").value());
  std::vector<NumberStyle> by_index;
  for (const pugi::xml_node style : children(child(styles, "cellXfs"), "xf"))
    by_index.push_back(formats[style.attribute("numFmtId").as_int()]);
  return by_index;
}

// "AB12" is in column 28.
int64_t column_of(std::string_view reference) {
  int64_t column = 0;
  for (const char letter : reference.substr(0, std::min<size_t>(3, reference.find_first_of("0123456789"))))
    column = column * 26 + letter - 'A' + 1;
  return column;
}

class WorkbookReader {
 public:
  explicit WorkbookReader(std::string_view bytes) : package_(bytes) {}

  std::vector<Sheet> read() {
    std::map<std::string, std::string> sheet_parts;
    const pugi::xml_document links = package_.read("xl/_rels/workbook.xml.rels");
    for (const pugi::xml_node link : children(links.document_element(), "Relationship")) {
      const std::string_view type = link.attribute("Type").value();
      const std::string part = (Path("/xl") / link.attribute("Target").value()).lexically_normal().relative_path();
      if (type.ends_with("/worksheet")) sheet_parts[link.attribute("Id").value()] = part;
      if (type.ends_with("/styles")) styles_ = read_styles(package_.read(part).document_element());
      if (!type.ends_with("/sharedStrings")) continue;
      const pugi::xml_document table = package_.read(part);
      for (const pugi::xml_node item : children(table.document_element(), "si")) strings_.push_back(rich_text(item));
    }
    const pugi::xml_document workbook = package_.read("xl/workbook.xml");
    counts_from_1904_ = child(workbook.document_element(), "workbookPr").attribute("date1904").as_bool();
    std::vector<Sheet> sheets;
    for (const pugi::xml_node entry : children(child(workbook.document_element(), "sheets"), "sheet")) {
      const auto is_link = [](pugi::xml_attribute attribute) { return is_named(attribute.name(), "id"); };
      const auto part = sheet_parts.find(entry.find_attribute(is_link).value());
      if (part == sheet_parts.end()) continue;  // a sheet that is only a chart
      const std::string_view state = entry.attribute("state").as_string("visible");
      read_cells(package_.read(part->second).document_element(),
                 sheets.emplace_back(entry.attribute("name").value(), state != "visible"));
    }
    return sheets;
  }

 private:
  void read_cells(pugi::xml_node worksheet, Sheet& sheet) {
    int64_t row_number = 0;
    for (const pugi::xml_node row : children(child(worksheet, "sheetData"), "row")) {
      row_number = row.attribute("r").empty() ? row_number + 1 : row.attribute("r").as_uint();
      int64_t column = 0;
      for (const pugi::xml_node node : children(row, "c")) {
        column = node.attribute("r").empty() ? column + 1 : column_of(node.attribute("r").value());
        SheetCell cell = cell_of(node);
        package_.spend(cell.text.size());
        if (!cell.text.empty() || !cell.fault.empty()) sheet.rows[row_number][column] = std::move(cell);
      }
    }
    for (const pugi::xml_node merged : children(child(worksheet, "mergeCells"), "mergeCell"))
      fill_merged_rows(merged.attribute("ref").value(), sheet);
  }

  // A cell that is merged over several rows shows its value in each, and stores it only in the first.
  void fill_merged_rows(const std::string& range, Sheet& sheet) {
    static const std::regex kRange(R"([A-Z]{1,3}(\d{1,7}):[A-Z]{1,3}(\d{1,7}))");
    std::smatch rows;
    if (!std::regex_match(range, rows, kRange)) return;
    auto row = sheet.rows.find(std::stoi(rows[1]));
    const int64_t column = column_of(range);
    if (row == sheet.rows.end() || !row->second.contains(column)) return;
    const SheetCell first = row->second[column];
    for (++row; row != sheet.rows.end() && row->first <= std::stoi(rows[2]); ++row) {
      package_.spend(sizeof first + first.text.size());
      row->second[column] = first;
    }
  }

  SheetCell cell_of(pugi::xml_node cell) const {
    const std::string_view type = cell.attribute("t").as_string("n");
    const std::string_view value = child(cell, "v").child_value();
    if (type == "inlineStr") return {rich_text(child(cell, "is"))};
    if (type == "str" || type == "d") return {unescaped(value)};
    if (value.empty() && child(cell, "f").empty()) return {};
    if (value.empty()) return {"", "a formula that has no stored result; open the workbook in Excel, and save it"};
    if (type == "e") return {"", fmt::format("the error {:.20}", value)};
    if (type == "b") return {value == "0" ? "FALSE" : "TRUE"};
    double number = 0;
    if (std::from_chars(value.begin(), value.end(), number).ptr != value.end() || !std::isfinite(number))
      throw InputError("is damaged: a cell's number is {:?}", value.substr(0, 40));
    if (type != "s") return {number_text(number, cell.attribute("s").as_uint())};
    if (number < 0 || number >= static_cast<double>(strings_.size()))
      throw InputError("is damaged: a cell names the shared string {}, and there are {}", number, strings_.size());
    return {strings_[static_cast<size_t>(number)]};
  }

  // Excel shows at most 15 digits. A date is a count of days, and is written here as in ISO 8601.
  std::string number_text(double number, size_t style_index) const {
    using namespace std::chrono;
    const NumberStyle style = style_index < styles_.size() ? styles_[style_index] : NumberStyle::plain;
    if (style == NumberStyle::percent) return fmt::format("{:.15g}%", 100 * number);
    constexpr double kLastDay = 2'958'465;
    if (style == NumberStyle::plain || number < 0 || number > kLastDay) {
      const bool is_whole = number == std::floor(number) && std::abs(number) < 1e18;
      return is_whole ? fmt::format("{:.0f}", number) : fmt::format("{:.15g}", number);
    }
    const sys_days epoch = counts_from_1904_ ? sys_days(1904y / 1 / 1) : sys_days(1899y / 12 / 30);
    const sys_seconds time = epoch + seconds(std::llround(number * 86'400));
    if (number < 1) return fmt::format("{:%T}", time);
    return time == floor<days>(time) ? fmt::format("{:%F}", time) : fmt::format("{:%F %T}", time);
  }

  Package package_;
  std::vector<std::string> strings_;
  std::vector<NumberStyle> styles_;
  bool counts_from_1904_ = false;
};

}  // namespace

std::vector<Sheet> read_workbook(std::string_view bytes) {
  return WorkbookReader(bytes).read();
}

}  // namespace braid::data
