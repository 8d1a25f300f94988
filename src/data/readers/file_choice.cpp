#include "data/readers/file_choice.h"

#include <algorithm>
#include <array>
#include <regex>
#include <set>
#include <span>

#include <fmt/ranges.h>
#include <fnmatch.h>

#include "base/files.h"
#include "data/readers/formats.h"

namespace braid::data {
namespace {

// Matches a glob. `**` stands for any number of folders. As in a shell, a wildcard does not match a leading dot.
bool matches(std::span<const std::string> pattern, std::span<const std::string> path) {
  if (pattern.empty() || path.empty()) return path.empty() && pattern.empty();
  if (fnmatch(pattern[0].c_str(), path[0].c_str(), FNM_PERIOD) != 0 && pattern[0] != path[0])
    return pattern[0] == "**" && matches(pattern.subspan(1), path);
  return matches(pattern.subspan(1), path.subspan(1)) ||
         (pattern[0] == "**" && (matches(pattern.subspan(1), path) || matches(pattern, path.subspan(1))));
}

Parts matching(const Parts& pattern, Parts paths) {
  std::erase_if(paths, [&](const std::string& path) { return !matches(pattern, parts_of(path)); });
  std::ranges::sort(paths);
  return paths;
}

// Whether the file holds data, and is not a README, a licence or a metadata file.
bool holds_rows(const std::string& file) {
  constexpr std::array kNotices{"readme", "license", "licence"};
  constexpr std::array kDescriptions{"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json",
                                     "config.json"};
  const std::string name = fold_case(Path(file).filename().native());
  // Excel keeps a lock file beside an open workbook, and the datasets library its caches beside its shards.
  if (name.starts_with("~$") || (name.starts_with("cache-") && name.ends_with(".arrow"))) return false;
  return has_data_extension(name) && std::ranges::count(kNotices, name.substr(0, name.find('.'))) == 0 &&
         std::ranges::count(kDescriptions, name) == 0;
}

FileChoice choice_among(Parts chosen, Parts reached) {
  const std::set<std::string> taken(chosen.begin(), chosen.end());
  std::erase_if(reached, [&](const std::string& path) { return taken.contains(path); });
  return {std::move(chosen), std::move(reached)};
}

// The keywords that the datasets library accepts for each split.
const Parts kTrainWords{"train", "training"};
const Parts kValidationWords{"validation", "valid", "val", "dev"};
const Parts kTestWords{"test", "testing", "eval", "evaluation"};

bool has_word(const std::string& text, const Parts& names) {
  const auto in_words = [](const std::string& phrase) {
    std::string words = " " + fold_case(phrase) + " ";
    std::ranges::replace_if(words, [](char c) { return c < 'a' || c > 'z'; }, ' ');
    return words;
  };
  return std::ranges::any_of(names, [&](const std::string& name) {
    const bool is_plain = name.find_first_of("0123456789") == std::string::npos;
    return (is_plain ? in_words(text).find(in_words(name)) : text.find(name)) != std::string::npos;
  });
}

// Returns the paths that contain one of `names` as a whole word.
Parts named_by(Parts paths, const Parts& names) {
  std::erase_if(paths, [&](const std::string& path) { return !has_word(path, names); });
  return paths;
}

Parts held_out_among(const Parts& paths) {
  const Parts tests = named_by(paths, kTestWords);
  return tests.empty() ? named_by(paths, kValidationWords) : tests;
}

// Returns SPLIT for a path like data/SPLIT-00000-of-00002.parquet, as push_to_hub names its files, and otherwise "".
std::string split_of_shard(const std::string& path) {
  static const std::regex kShard(R"((?:^|/)data/([\w.]{1,100})-\d{5}-of-\d{5}[^/]{0,100}$)");
  std::smatch parts;
  return std::regex_search(path, parts, kShard) ? parts[1].str() : "";
}

// As in the datasets library, the first of these that names any split decides: shards, folders, and then whole paths.
Parts named_for_split(const std::string& split, Parts paths) {
  if (std::ranges::any_of(paths, [](const std::string& path) { return !split_of_shard(path).empty(); })) {
    std::erase_if(paths, [&](const std::string& path) { return split_of_shard(path) != split; });
    return paths;
  }
  const std::array usual{kTrainWords, kValidationWords, kTestWords};
  const auto* words = std::ranges::find(usual, split, [](const Parts& same) { return same[0]; });
  if (words == usual.end()) return named_by(paths, {split});
  const auto lies_in = [](const std::string& path, const Parts& names) {
    return has_word(Path(path).parent_path(), names);
  };
  // Folder names decide only if they separate some paths from others.
  const bool by_folders = std::ranges::any_of(usual, [&](const Parts& names) {
    const auto inside = std::ranges::count_if(paths, [&](const std::string& path) { return lies_in(path, names); });
    return inside > 0 && inside < std::ssize(paths);
  });
  if (!by_folders) return named_by(paths, *words);
  std::erase_if(paths, [&](const std::string& path) { return !lies_in(path, *words); });
  return paths;
}

// Files that name no split at all are for training.
Parts files_of_split(const FileQuery& query, Parts paths) {
  // Markdown beside a data set's rows is its documentation.
  if (!std::ranges::all_of(paths, has_text_extension)) std::erase_if(paths, has_markup_extension);
  Parts chosen = named_for_split(query.split, paths);
  const bool has_shards = std::ranges::any_of(paths, [](const auto& path) { return !split_of_shard(path).empty(); });
  if (chosen.empty() && query.split == "train" && held_out_among(paths).empty() && !has_shards) return paths;
  if (chosen.empty())
    throw InputError("{}: no file is of the split {}; there are such as {}", query.source, query.split, paths[0]);
  const auto top = [](const std::string& path) { return path.substr(0, path.find('/') + 1); };
  if (top(chosen.front()) != top(chosen.back()))
    throw InputError("{}: that split is in several subsets, such as {} and {}. Name one's folder", query.source,
                     chosen.front(), chosen.back());
  return chosen;
}

void refuse_several_splits(const FileQuery& query, Parts paths) {
  // Markup files are ignored, since a page called testing.md is not a test split.
  std::erase_if(paths, [&](const std::string& path) { return has_markup_extension(path) || query.is_held_out(path); });
  const Parts trained = named_by(paths, kTrainWords);
  const Parts held_out = held_out_among(paths);
  if (trained.empty() || held_out.empty() || trained[0] == held_out[0]) return;
  throw InputError(
      "{0}: holds several splits, such as {1} and {2}. Name the files that you mean, a glob, or {0}::train",
      query.source, trained[0], held_out[0]);
}

[[noreturn]] void refuse_no_files(const FileQuery& query) {
  if (!query.pattern.empty()) throw InputError("{}: no data file matches", query.source);
  throw InputError(
      "{}: holds no file that ends in .jsonl, .json, .csv, .tsv, .xlsx, .parquet, .arrow, .txt or .md. Source code is "
      "read by a glob, such as '**/*.py'",
      query.source);
}

Parts files_declared(const DeclaredSplit& split, const DatasetConfig& config, const Parts& paths,
                     const std::string& source) {
  Parts files;
  std::set<std::string> seen;
  for (const std::string& pattern : split.patterns) {
    const Parts found = matching(parts_of((Path(config.folder) / pattern).lexically_normal()), paths);
    if (found.empty() && !has_wildcard(pattern))
      throw InputError("{}: its README.md puts {} in the split {}, and there is no such file", source, pattern,
                       split.name);
    for (const std::string& path : found) {
      if (has_wildcard(pattern) && !holds_rows(path)) continue;
      const bool is_new = seen.insert(path).second;
      if (is_new) files.push_back(path);
    }
  }
  if (files.empty()) {
    throw InputError("{}: its README.md puts {} in the split {}, and no data file matches", source,
                     fmt::join(split.patterns, ", "), split.name);
  }
  return files;
}

}  // namespace

Parts parts_of(const std::string& path) {
  const Path whole = path;
  Parts parts(whole.begin(), whole.end());
  std::erase(parts, "");
  return parts;
}

bool has_wildcard(std::string_view text) {
  return text.find_first_of("*?[") != std::string_view::npos;
}

FileChoice choose_by_names(const FileQuery& query, Parts paths) {
  Parts pattern = query.pattern;
  const bool is_folder = matching(pattern, paths).empty();
  if (is_folder) pattern.emplace_back("**");
  Parts reached = matching(pattern, std::move(paths));
  Parts chosen = reached;
  if (pattern.back() == "*" || pattern.back() == "**") std::erase_if(chosen, std::not_fn(holds_rows));
  if (chosen.empty()) refuse_no_files(query);
  if (!query.split.empty()) {
    chosen = files_of_split(query, std::move(chosen));
  } else if (is_folder) {
    refuse_several_splits(query, chosen);
  }
  return choice_among(std::move(chosen), std::move(reached));
}

FileChoice choose_by_config(FileQuery query, const DatasetConfig& config, Parts paths) {
  query.pattern = parts_of(Path(config.folder).lexically_normal());
  std::erase(query.pattern, ".");
  if (config.splits.empty()) return choose_by_names(query, std::move(paths));
  Parts names;
  std::vector<Parts> candidates;
  for (const DeclaredSplit& split : config.splits) {
    names.push_back(split.name);
    if (!query.split.empty() && split.name != query.split) continue;
    candidates.push_back(files_declared(split, config, paths, query.source));
  }
  if (candidates.empty())
    throw InputError("{}: has no split {}. Its README.md declares {}", query.source, query.split,
                     fmt::join(names, ", "));
  if (candidates.size() > 1)
    std::erase_if(candidates, [&](const Parts& files) { return std::ranges::all_of(files, query.is_held_out); });
  if (candidates.size() != 1) {
    throw InputError("{0}: holds several splits: {1}. Name one, as in {0}::{2}", query.source, fmt::join(names, ", "),
                     names[0]);
  }
  return choice_among(std::move(candidates[0]), matching({"**"}, std::move(paths)));
}

}  // namespace braid::data
