#include "data/readers/sources.h"

#include <algorithm>
#include <optional>
#include <span>

#include <fmt/ranges.h>
#include <fnmatch.h>

#include "data/readers/file_choice.h"
#include "hub/datasets.h"
#include "hub/names.h"

namespace braid::data {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCardFile = "README.md";

std::string split_in(const std::string& source) {
  const size_t end = without_split(source).size();
  return end < source.size() ? source.substr(end + kSplitMark.size()) : "";
}

// Returns the canonical path. A pipe, and a file on the hub that is not yet downloaded, have only their names.
std::string real_name(const DataFile& file) {
  std::error_code has_no_path;
  const Path path = fs::canonical(file.path, has_no_path);
  return has_no_path ? file.name : DataFile{path, "", file.sheet}.source();
}

bool declares(const std::vector<DatasetConfig>& configs, const std::string& name) {
  return std::ranges::count(configs, name, &DatasetConfig::name) > 0;
}

// Descends only where `pattern` can match, so that a glob in the working folder does not walk the whole tree.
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

std::vector<DatasetConfig> configs_in_folder(const Path& folder) {
  std::error_code has_none;
  const Path card = folder / kCardFile;
  return fs::is_regular_file(card, has_none) ? configs_in_card(read_file(card), card) : std::vector<DatasetConfig>();
}

// Chooses the files by `config` if there is one, and otherwise by their names.
SourceFiles files_under(const Path& root, FileQuery query, const DatasetConfig* config, const FileSet& held_out) {
  Parts paths;
  try {
    list_files(root.empty() ? "." : root, "", query.pattern, paths);
  } catch (const fs::filesystem_error& error) {
    throw InputError("{}: cannot be read: {}", error.path1(), error.code().message());
  }
  query.is_held_out = [&](const std::string& path) { return held_out.contains({root / path, root / path}); };
  FileChoice choice =
      config != nullptr ? choose_by_config(query, *config, std::move(paths)) : choose_by_names(query, std::move(paths));
  SourceFiles found{.files = {}, .passed_over = std::move(choice.passed_over)};
  for (const std::string& path : choice.chosen) found.files.push_back({root / path, root / path});
  return found;
}

SourceFiles files_of_folder(const Path& folder, const FileQuery& query, const std::string& config,
                            const FileSet& held_out) {
  const std::vector<DatasetConfig> configs = configs_in_folder(folder);
  std::error_code has_none;
  const bool has_inner_folder = configs.empty() && !config.empty() && fs::is_directory(folder / config, has_none);
  SourceFiles found = files_under(has_inner_folder ? folder / config : folder, query,
                                  configs.empty() ? nullptr : &pick_config(configs, config, query.source), held_out);
  found.used_config = has_inner_folder || !configs.empty();
  return found;
}

SourceFiles local_files(const std::string& source, const std::string& config, const FileSet& held_out) {
  std::error_code reported_by_open;
  const Path name = without_split(source);
  FileQuery query{.source = source, .split = split_in(source)};
  if (!query.split.empty()) {
    // FOLDER/SUBSET::SPLIT names a subset of the folder above, which need not have a folder of its own.
    const std::vector<DatasetConfig> configs = configs_in_folder(name.parent_path());
    if (declares(configs, name.filename()))
      return files_under(name.parent_path(), query, &pick_config(configs, name.filename(), source), held_out);
  }
  if (fs::is_directory(name, reported_by_open)) return files_of_folder(name, query, config, held_out);
  if (fs::exists(name, reported_by_open) || !has_wildcard(name.native())) {
    if (has_workbook_extension(name.native())) return {.files = {{name, name, query.split}}};
    // As in the datasets library, a file's rows are all in the split `train`.
    if (name.native() != source && query.split != "train")
      throw InputError("{}: only a folder or a glob has splits, and {} is neither", source, name);
    return {.files = {{name, name}}};
  }
  Path root;
  for (const std::string& part : parts_of(name)) {
    if (query.pattern.empty() && (!has_wildcard(part) || fs::is_directory(root / part, reported_by_open))) {
      root /= part;
    } else {
      query.pattern.push_back(part);
    }
  }
  return files_under(root, query, nullptr, held_out);
}

FileChoice choose_on_hub(FileQuery query, const std::string& config, Parts paths, const hub::ReadFile& read) {
  const bool is_whole = query.pattern.empty();
  const bool may_be_subset = query.pattern.size() == 1 && !query.split.empty() && !has_wildcard(query.pattern[0]);
  std::vector<DatasetConfig> configs;
  if ((is_whole || may_be_subset) && std::ranges::count(paths, std::string(kCardFile)) > 0)
    configs = configs_in_card(read(kCardFile), without_split(query.source) + "/" + kCardFile);
  const bool uses_config = is_whole ? !configs.empty() : may_be_subset && declares(configs, query.pattern[0]);
  if (uses_config)
    return choose_by_config(query, pick_config(configs, is_whole ? config : query.pattern[0], query.source), paths);
  if (is_whole && !config.empty() && config != "default") {
    if (std::ranges::none_of(paths, [&](const std::string& path) { return path.starts_with(config + "/"); }))
      throw InputError("{}: has no subset {}: it declares none, and has no such folder", query.source, config);
    query.pattern = {config};
  }
  return choose_by_names(query, std::move(paths));
}

SourceFiles hub_files(const std::string& source, const std::string& config, const FileSet& held_out) {
  const Parts parts = parts_of(without_split(source).substr(kHubPrefix.size()));
  if (parts.size() < 3 || parts[0] != "datasets")
    throw InputError("{}: data on the hub is named as hf://datasets/OWNER/NAME/GLOB", source);
  const hub::Location location = hub::parse_location(fmt::format("{}", fmt::join(parts.begin() + 1, parts.end(), "/")));
  const auto name_of = [&](const std::string& path) {
    return fmt::format("{}datasets/{}/{}", kHubPrefix, location.root, path);
  };
  const FileQuery query{.source = source,
                        .pattern = parts_of(location.path),
                        .split = split_in(source),
                        .is_held_out = [&](const std::string& path) { return held_out.contains({"", name_of(path)}); }};
  SourceFiles found{.files = {}, .used_config = query.pattern.empty()};
  const auto choose = [&](Parts paths, const hub::ReadFile& read) {
    FileChoice choice = choose_on_hub(query, config, std::move(paths), read);
    found.passed_over = std::move(choice.passed_over);
    return choice.chosen;
  };
  const hub::DatasetFiles chosen = hub::dataset_files(location.name, location.revision, choose);
  for (const std::string& path : chosen.paths) found.files.push_back({chosen.folder / path, name_of(path)});
  return found;
}

}  // namespace

void FileSet::add(const DataFile& file) {
  if (file.sheet.empty()) names_.insert(file.name);
  names_.insert(real_name(file));
}

bool FileSet::contains(const DataFile& file) const {
  return !names_.empty() && names_.contains(real_name(file));
}

std::string without_split(const std::string& source) {
  std::error_code reported_by_open;
  const size_t mark = source.rfind(kSplitMark);
  const bool ends_it =
      mark != std::string::npos && (source.find_first_of("/.", mark) == std::string::npos || source.ends_with(']') ||
                                    has_workbook_extension(source.substr(0, mark)));
  return ends_it && !fs::exists(source, reported_by_open) ? source.substr(0, mark) : source;
}

SourceFiles find_files(const std::string& source, const std::string& config, const FileSet& held_out) {
  return source.starts_with(kHubPrefix) ? hub_files(source, config, held_out) : local_files(source, config, held_out);
}

std::vector<DataFile> files_of(const std::string& source) {
  return find_files(source, "", {}).files;
}

}  // namespace braid::data
