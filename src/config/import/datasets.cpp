#include "config/import/datasets.h"

#include <regex>

#include "base/json.h"
#include "config/words.h"

namespace braid::config::keys {
namespace {

namespace fs = std::filesystem;

bool is_hub_name(const std::string& path) {
  static const std::regex kOwnerAndName(R"(\w[\w.-]{0,95}/\w[\w.-]{0,95})");
  static const std::regex kDataFile(R"(.*\.(jsonl?|ndjson|csv|tsv|txt|parquet|arrow|xlsx|gz|zst))", std::regex::icase);
  return std::regex_match(path, kOwnerAndName) && !std::regex_match(path, kDataFile) && !path_exists(path);
}

DatasetName name_in(const Key& dataset) {
  const auto text_of = [&](std::string_view name, const std::string& fallback = "") {
    return dataset.child(name) ? dataset.child(name)->text() : fallback;
  };
  if (!dataset.child("path")) dataset.refuse("needs a path");
  DatasetName name{text_of("path"), text_of("data_dir", text_of("name")), text_of("split", "train"),
                   text_of("revision")};
  std::optional<Key> files = dataset.child("data_files");
  if (files && files->entry().kind == Entry::Kind::map) {
    if (!files->child(name.split)) files->refuse("has no split {}", name.split);
    files = files->child(name.split);
  }
  if (files) name.files = files->texts();
  return name;
}

// If a split such as train[:1000] is all the data, it becomes the split train and max_samples 1000.
void take_first_rows(const Key& key, DatasetName& name) {
  static const std::regex kFirstRows(R"(([\w.-]{1,100})\[0?:(\d{1,12})\])");
  std::smatch parts;
  if (!std::regex_match(name.split, parts, kFirstRows)) return;
  key.set("max_samples", parts[2]);
  name.split = parts[1].str();
}

std::string slice_in(const std::string& split) {
  return split.substr(std::min(split.find('['), split.size()));
}

}  // namespace

std::vector<std::string> sources_of(const Key& key, const DatasetName& name) {
  if (key.entry().is_bare) key.refuse("needs a value");
  if (name.split.find('+') != std::string::npos)
    key.refuse("is {}; list each of those splits as a dataset", name.split);
  const std::string slice = slice_in(name.split);
  if (!slice.empty() && name.files.size() > 1) key.refuse("Braid cannot slice a list of files; name their folder");
  const std::string after_file = slice.empty() ? "" : "::" + slice;
  const std::string path = with_home(name.path);
  std::error_code reported_by_open;
  const bool is_folder = fs::is_directory(path, reported_by_open);
  const bool is_on_hub = is_hub_name(path);
  const std::string root =
      is_on_hub ? fmt::format("hf://datasets/{}{}{}", path, name.revision.empty() ? "" : "@", name.revision) : path;
  std::vector<std::string> sources;
  sources.reserve(name.files.size());
  for (const std::string& file : name.files)
    sources.push_back(((is_folder || is_on_hub) && !path_exists(file) ? (Path(root) / file).native() : file) +
                      after_file);
  if (!sources.empty()) return sources;
  if (!is_folder && !is_on_hub) {
    if (name.split != "train" + slice) key.refuse("{} is not a folder, so it has no split {}", name.path, name.split);
    return {path + after_file};
  }
  const bool has_subset = !name.subset.empty() && name.subset != "default";
  return {fmt::format("{}::{}", has_subset ? (Path(root) / name.subset).native() : root, name.split)};
}

void read_datasets(const Key& key, std::string_view option, const KeyTable& more) {
  const KeyTable table = more.then({.rules = {{"path name data_dir data_files split revision", read_elsewhere},
                                              {"ds_type trust_remote_code", ignored(kAny, kOwnReading)}}});
  std::vector<std::string> sources;
  for (const Key& dataset : key.items()) {
    dataset.read_section(table);
    if (key.importer().is_overridden_by_flag(key.entry(), option)) continue;
    DatasetName name = name_in(dataset);
    const Key blamed = dataset.child("split").value_or(dataset);
    if (option == "data" && key.items().size() == 1) take_first_rows(blamed, name);
    // A single file has one split, whatever the config calls it.
    if (std::error_code error; fs::is_regular_file(with_home(name.path), error))
      name.split = "train" + slice_in(name.split);
    std::ranges::move(sources_of(blamed, name), std::back_inserter(sources));
  }
  if (!sources.empty()) key.set_list(option, sources);
}

Action names_for(std::string_view meaning) {
  static const std::map<std::string_view, std::string_view> kNames{{"role", "role from"},
                                                                   {"content", "content value"},
                                                                   {"system", "system"},
                                                                   {"user", "user human"},
                                                                   {"assistant", "assistant gpt chatgpt model bot ai"},
                                                                   {"tool", "tool observation function"},
                                                                   {"tool_call", "tool_call function_call"}};
  return only(kNames.at(meaning), kReadOtherwise);
}

Action column_for(std::string field) {
  return [name = std::move(field)](const Key& key) {
    const bool is_chat = name == "messages" && (key.text() == "conversations" || key.text() == "conversation");
    if (key.text() != name && !is_chat) key.add_to("columns", key.text(), name);
    if (name == "messages" || name == "text") key.append_to("row_shapes", is_chat ? key.text() : name);
  };
}

}  // namespace braid::config::keys
