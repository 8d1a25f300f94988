#include "rows/sources.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <span>

#include <fnmatch.h>

#include "hub/datasets.h"
#include "rows/formats.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

using Parts = std::vector<std::string>;

Parts parts_of(const Path& path) {
  Parts parts(path.begin(), path.end());
  std::erase(parts, "");
  return parts;
}

bool has_wildcard(std::string_view text) {
  return text.find_first_of("*?[") != std::string_view::npos;
}

// `**` stands for any number of folders. As in a shell, only a dot matches a name's leading one.
bool matches(std::span<const std::string> pattern, std::span<const std::string> path) {
  if (pattern.empty() || path.empty()) return path.empty() && pattern.empty();
  if (fnmatch(pattern[0].c_str(), path[0].c_str(), FNM_PERIOD) != 0 && pattern[0] != path[0])
    return pattern[0] == "**" && matches(pattern.subspan(1), path);
  return matches(pattern.subspan(1), path.subspan(1)) ||
         (pattern[0] == "**" && (matches(pattern.subspan(1), path) || matches(pattern, path.subspan(1))));
}

// Not what describes the data.
bool holds_rows(const std::string& file) {
  constexpr std::array kDescriptions{"readme",        "license",      "licence", "dataset_info",
                                     "dataset_infos", "dataset_dict", "state"};
  const std::string name = fold_case(Path(file).filename().native());
  return has_data_ending(name) && std::ranges::count(kDescriptions, name.substr(0, name.find('.'))) == 0;
}

const std::string* first_named(const Parts& files, std::initializer_list<std::string_view> splits) {
  const auto found = std::ranges::find_if(files, [&](const std::string& file) {
    std::string words = fold_case(file);
    std::ranges::replace_if(words, [](char c) { return c < 'a' || c > 'z'; }, '/');
    return std::ranges::any_of(parts_of(words),
                               [&](std::string_view word) { return std::ranges::count(splits, word); });
  });
  return found == files.end() ? nullptr : &*found;
}

// Of the paths under a folder, those that `pattern` names. It may name a folder there, or be empty for all of it.
Parts choose(const std::string& source, Parts pattern, Parts paths) {
  const auto is_match = [&](const std::string& path) { return matches(pattern, parts_of(path)); };
  const bool is_folder = std::ranges::none_of(paths, is_match);
  if (is_folder) pattern.emplace_back("**");
  const bool any_name = pattern.back() == "*" || pattern.back() == "**";
  std::erase_if(paths, [&](const std::string& path) { return !is_match(path) || (any_name && !holds_rows(path)); });
  if (paths.empty())
    throw InputError("{}: {}", source,
                     pattern.size() == 1 ? "holds no file that ends in .jsonl, .json, .csv, .tsv, .parquet or .txt"
                                         : "no data file matches");
  std::ranges::sort(paths);
  const std::string* trained = first_named(paths, {"train", "training"});
  const std::string* held_out =
      first_named(paths, {"test", "testing", "val", "valid", "validation", "dev", "eval", "evaluation"});
  if (is_folder && trained != nullptr && held_out != nullptr && trained != held_out)
    throw InputError("{}: holds several splits, such as {} and {}. Name the files that you mean, or a glob", source,
                     *trained, *held_out);
  return paths;
}

// Only where `pattern` can match, so that a glob in the working folder does not walk all that lies below it.
void list_files(const Path& root, const Path& inner, std::span<const std::string> pattern, Parts& paths) {
  const bool any_depth = pattern.empty() || pattern[0] == "**";
  for (const Path& entry : entries_of(root / inner)) {
    const std::string name = entry.filename();
    if (!fs::is_directory(entry)) {
      paths.push_back(inner / name);
    } else if (fnmatch(any_depth ? "*" : pattern[0].c_str(), name.c_str(), FNM_PERIOD) == 0) {
      list_files(root, inner / name, pattern.subspan(any_depth ? 0 : 1), paths);
    }
  }
}

std::vector<DataFile> local_files(const std::string& source) {
  std::error_code reported_by_open;
  const bool is_folder = fs::is_directory(source, reported_by_open);
  if (!is_folder && (fs::exists(source, reported_by_open) || !has_wildcard(source))) return {{source, source}};
  Path root;
  Parts pattern;
  for (const std::string& part : parts_of(source)) {
    if (pattern.empty() && (!has_wildcard(part) || fs::is_directory(root / part, reported_by_open))) {
      root /= part;
    } else {
      pattern.push_back(part);
    }
  }
  Parts paths;
  try {
    list_files(root.empty() ? "." : root, "", pattern, paths);
  } catch (const fs::filesystem_error& error) {
    throw InputError("{}: cannot be read: {}", error.path1(), error.code().message());
  }
  std::vector<DataFile> files;
  for (const std::string& path : choose(source, pattern, std::move(paths))) files.push_back({root / path, root / path});
  return files;
}

std::vector<DataFile> hub_files(const std::string& source) {
  const Parts parts = parts_of(source.substr(kHubPrefix.size()));
  if (parts.size() < 3 || parts[0] != "datasets")
    throw InputError("{}: data on the hub is named as hf://datasets/OWNER/NAME/GLOB", source);
  const size_t at = parts[2].find('@');
  const hub::DatasetFiles chosen = hub::dataset_files(
      parts[1] + "/" + parts[2].substr(0, at), at == std::string::npos ? "main" : parts[2].substr(at + 1),
      [&](Parts paths) { return choose(source, {parts.begin() + 3, parts.end()}, std::move(paths)); });
  std::vector<DataFile> files;
  files.reserve(chosen.paths.size());
  for (const std::string& path : chosen.paths)
    files.push_back({chosen.folder / path, fmt::format("{}datasets/{}/{}/{}", kHubPrefix, parts[1], parts[2], path)});
  return files;
}

}  // namespace

std::vector<DataFile> files_of(const std::string& source) {
  return source.starts_with(kHubPrefix) ? hub_files(source) : local_files(source);
}

}  // namespace braid
