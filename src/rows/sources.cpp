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

constexpr std::string_view kSplitMark = "::";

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

// The words that the datasets library takes for one split.
const Parts kTrainWords{"train", "training"};
const Parts kValidationWords{"validation", "valid", "val", "dev"};
const Parts kTestWords{"test", "testing", "eval", "evaluation"};

// Those whose paths have one of `names`, as whole words.
Parts named_by(Parts paths, const Parts& names) {
  const auto in_words = [](const std::string& text) {
    std::string words = " " + fold_case(text) + " ";
    std::ranges::replace_if(words, [](char c) { return c < 'a' || c > 'z'; }, ' ');
    return words;
  };
  std::erase_if(paths, [&](const std::string& path) {
    return std::ranges::none_of(names, [&](const std::string& name) {
      const bool is_plain = name.find_first_of("0123456789") == std::string::npos;
      return (is_plain ? in_words(path).find(in_words(name)) : path.find(name)) != std::string::npos;
    });
  });
  return paths;
}

Parts held_out_among(const Parts& paths) {
  const Parts tests = named_by(paths, kTestWords);
  return tests.empty() ? named_by(paths, kValidationWords) : tests;
}

// Files that name no split at all are for training.
Parts files_of_split(const std::string& source, const std::string& split, const Parts& paths) {
  Parts names{split};
  for (const Parts& same : {kTrainWords, kValidationWords, kTestWords}) {
    if (split == same[0]) names = same;
  }
  Parts chosen = named_by(paths, names);
  if (chosen.empty() && split == "train" && held_out_among(paths).empty()) return paths;
  if (chosen.empty()) throw InputError("{}: no file is of the split {}; there are such as {}", source, split, paths[0]);
  const auto top = [](const std::string& path) { return path.substr(0, path.find('/') + 1); };
  if (top(chosen.front()) != top(chosen.back()))
    throw InputError("{}: that split is in several subsets, such as {} and {}. Name one's folder", source,
                     chosen.front(), chosen.back());
  return chosen;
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
  if (const size_t end = without_split(source).size(); end < source.size())
    return files_of_split(source, source.substr(end + kSplitMark.size()), paths);
  const Parts trained = named_by(paths, kTrainWords);
  const Parts held_out = held_out_among(paths);
  if (is_folder && !trained.empty() && !held_out.empty() && trained[0] != held_out[0]) {
    throw InputError(
        "{0}: holds several splits, such as {1} and {2}. Name the files that you mean, a glob, or {0}::train", source,
        trained[0], held_out[0]);
  }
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
  const std::string name = without_split(source);
  const bool is_folder = fs::is_directory(name, reported_by_open);
  if (!is_folder && (fs::exists(name, reported_by_open) || !has_wildcard(name))) {
    if (name != source) throw InputError("{}: only a folder or a glob has splits, and {} is neither", source, name);
    return {{source, source}};
  }
  Path root;
  Parts pattern;
  for (const std::string& part : parts_of(name)) {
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
  const Parts parts = parts_of(without_split(source).substr(kHubPrefix.size()));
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

std::string without_split(const std::string& source) {
  std::error_code reported_by_open;
  const size_t mark = source.rfind(kSplitMark);
  const bool ends_it = mark != std::string::npos && source.find_first_of("/.", mark) == std::string::npos;
  return ends_it && !fs::exists(source, reported_by_open) ? source.substr(0, mark) : source;
}

std::vector<DataFile> files_of(const std::string& source) {
  return source.starts_with(kHubPrefix) ? hub_files(source) : local_files(source);
}

}  // namespace braid
