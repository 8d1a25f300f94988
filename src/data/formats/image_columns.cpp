#include "data/formats/image_columns.h"

#include "data/formats/column_kinds.h"
#include "data/formats/row_images.h"
#include "data/readers/names.h"
#include "vision/image.h"

namespace braid::data {
namespace {

// The first two are those of an image folder in the datasets library.
const KnownColumns kUsualNames{"file_name", "file_names", "image_path", "image_paths", "image_file", "image_files",
                               "image_url", "image_urls", "img",        "img_path",    "photo",      "picture"};

bool is_embedded(const Json& cell) {
  if (cell.is_array()) return !cell.empty() && is_embedded(cell[0]);
  if (cell.is_object()) return cell.contains("bytes") && is_embedded(cell["bytes"]);
  return cell.is_string() && cell.get_ref<const std::string&>().starts_with("data:image/");
}

bool is_image_file(std::string_view name) {
  constexpr size_t kLongestEnding = 8;
  const std::string_view path =
      trim(name.substr(0, name.find("://") == std::string::npos ? name.size() : name.find('?')));
  const std::string ending = fold_case(path.substr(path.size() - std::min(path.size(), kLongestEnding)));
  const auto ends_with = [&](std::string_view extension) { return ending.ends_with(extension); };
  // Formats that Braid cannot decode count too, so that they are refused and not passed over.
  return path.find('\n') == std::string::npos &&
         std::ranges::any_of(std::array{".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic"},
                             ends_with);
}

// Whether a message has images of its own, as a list or as a part that names one.
bool has_image_in_messages(const Json& value) {
  if (!value.is_structured()) return false;
  if (value.contains("type") || value.contains("role")) {
    for (const char* key : {"image", "images", "image_url", "url", "path"}) {
      if (find_member(value, key) != nullptr) return true;
    }
  }
  return std::any_of(value.begin(), value.end(), has_image_in_messages);
}

std::optional<std::string> only_other_image_column(const Json& row) {
  std::vector<std::string> found;
  for (const auto& [name, cell] : row.items()) {
    const bool may_be_shown = is_embedded(cell) && meaning_of_name(name).part != ColumnName::Part::answer;
    if (may_be_shown || (kUsualNames.contains(fold_name(name)) && count_images(cell) > 0)) found.push_back(name);
  }
  if (found.size() != 1 || std::any_of(row.begin(), row.end(), has_image_in_messages)) return std::nullopt;
  return found[0];
}

void make_paths_absolute(Json& cell, const Path& folder) {
  if (cell.is_structured()) {
    for (Json& inner : cell) make_paths_absolute(inner, folder);
  } else if (cell.is_string() && !is_embedded(cell)) {
    const Path path = image_path_from(folder, std::string(trim(cell.get_ref<const std::string&>())));
    if (std::error_code missing; is_regular_file(path, missing)) cell = path.native();
  }
}

}  // namespace

bool takes_images(const text::TextFormat* text) {
  return text != nullptr && text->images && text->images->processor;
}

bool is_image_column(std::string_view name) {
  return fold_name(name) == "image" || fold_name(name) == "images";
}

int64_t count_images(const Json& cell) {
  if (cell.is_array()) return std::count_if(cell.begin(), cell.end(), count_images);
  if (is_embedded(cell)) return 1;
  if (cell.contains("path") && cell.size() <= 2) return count_images(cell["path"]);
  if (!cell.is_string()) return 0;
  const std::string_view text = trim(cell.get_ref<const std::string&>());
  if (text.starts_with('[') && Json::accept(text)) return count_images(parse_json(text, "a column"));
  return is_image_file(text) ? 1 : 0;
}

Json with_absolute_image_paths(Json row, const Path& folder) {
  for (const auto& [name, cell] : row.items()) {
    if (is_image_column(name) || kUsualNames.contains(fold_name(name))) make_paths_absolute(cell, folder);
  }
  return row;
}

std::vector<TurnImage> take_image_column(Json& row, const text::TextFormat* text) {
  if (!row.is_object()) return {};
  Json columns = Json::object();
  for (auto column = row.begin(); column != row.end();) {
    if (!is_image_column(column.key())) {
      ++column;
      continue;
    }
    if (!Field(column.value()).is_empty()) columns[column.key()] = std::move(column.value());
    column = row.erase(column);
  }
  if (const std::optional<Field> given = Field(std::move(columns)).find({"images", "image"}))
    return read_images(*given);
  const std::optional<std::string> other = takes_images(text) ? only_other_image_column(row) : std::nullopt;
  if (!other) return {};
  const Field column(Json{{*other, std::move(row[*other])}});
  row.erase(*other);
  return read_images(*column.find({fold_name(*other)}));
}

}  // namespace braid::data
