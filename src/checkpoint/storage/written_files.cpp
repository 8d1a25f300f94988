#include "checkpoint/storage/written_files.h"

#include <algorithm>
#include <map>

#include <fmt/ranges.h>

#include "checkpoint/storage/checkpoint_folders.h"
#include "checkpoint/storage/manifest.h"

namespace braid::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char* kListField = "written_by_braid";

std::string first_bytes(const Path& file, size_t count) {
  return fs::is_regular_file(file) ? File(file, File::Mode::read).read_up_to(count) : "";
}

// Checks a log's first bytes, since its name is a common one for data and a user may have put a file in its place. A
// kill may leave part of a line, and a power cut may leave zeros.
bool starts_as_log(const Path& file) {
  constexpr std::string_view kStart = R"({"step")";
  const std::string start = first_bytes(file, kStart.size());
  return fs::is_regular_file(file) && (kStart.starts_with(start) || start[0] == '\0');
}

bool is_run_record(const Json& record) {
  return record.contains("options") && record.contains("model_fingerprint");
}

Json run_of_newest_checkpoint(const Path& folder) {
  const CheckpointFolders checkpoints(folder);
  for (const int64_t step : checkpoints.steps()) {
    const Json manifest = try_read_json(checkpoints.path(step) / kManifestFile);
    if (manifest.contains("run") && is_run_record(manifest["run"])) return manifest["run"];
  }
  return nullptr;
}

void infer_logs(const Path& folder, const Json& options, std::set<Path>& names) {
  const bool evaluates = !options.value("eval_data", Json()).empty() || options.value("val_split", 0.0) > 0;
  const std::map<Path, std::string> field_of{{kMetricsFile, "loss"},
                                             {kEvaluationsFile, "step"},
                                             {kSamplesFile, "prompt"},
                                             {kCompletionsFile, "advantage"},
                                             {kExpertsFile, "loads"}};
  for (const auto& [log, field] : field_of) {
    if (!starts_as_log(folder / log) || (!evaluates && (log == kEvaluationsFile || log == kSamplesFile))) continue;
    const std::string start = first_bytes(folder / log, 1 << 20);
    const size_t line_end = start.find('\n');
    const bool has_whole_line = line_end != std::string::npos;
    const bool is_own_log =
        has_whole_line ? start.find('"' + field + '"') < line_end : log == kMetricsFile || start.empty();
    if (is_own_log) names.insert(log);
  }
  if (options.value("task", "") == "dpo") names.insert(kReferenceFile);
}

// Only exports from releases without lists need this, so the set of names never grows.
void infer_export(const Path& folder, std::set<Path>& names) {
  names.insert({"generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                "added_tokens.json", "vocab.json", "merges.txt", "tokenizer.model", "chat_template.jinja"});
  if (fs::exists(folder / "adapter_model.safetensors")) {
    names.insert({"adapter_config.json", "adapter_model.safetensors", "braid_base.json"});
    return;
  }
  names.insert({"config.json", "model.safetensors", "model.safetensors.index.json"});
  for (const Path& entry : entries_of(folder)) {
    if (entry.filename().native().starts_with("model-0") && entry.extension() == ".safetensors")
      names.insert(entry.filename());
  }
}

std::set<Path> infer_list(const Path& folder) {
  std::set<Path> names;
  const Json record = fs::is_regular_file(folder / kRecordFile) ? try_read_json(folder / kRecordFile) : Json();
  const Json run = is_run_record(record) ? record : run_of_newest_checkpoint(folder);
  if (!run.is_null()) {
    const bool is_cut_short = record.is_discarded() && first_bytes(folder / kRecordFile, 1) == "{";
    if (is_run_record(record) || is_cut_short) names.insert(kRecordFile);
    infer_logs(folder, run["options"], names);
  }
  const bool has_card = first_bytes(folder / "README.md", 4096).find("<!-- Braid wrote this card") != std::string::npos;
  const bool has_finished = !run.is_null() && run.value("status", "") == "finished";
  if (has_card || has_finished) infer_export(folder, names);
  std::erase_if(names, [&](const Path& name) { return !fs::is_regular_file(folder / name); });
  return names;
}

}  // namespace

WrittenFiles::WrittenFiles(Path folder) : folder_(std::move(folder)) {
  const Path path = folder_ / kWrittenFilesList;
  if (!fs::exists(fs::symlink_status(path))) {
    names_ = infer_list(folder_);
    return;
  }
  const Json list = fs::is_regular_file(path) ? try_read_json(path) : Json();
  if (!list.contains(kListField)) throw foreign_files_error(folder_, std::array{path.filename()});
  for (const Json& entry : list[kListField]) {
    const Path name = entry.is_string() ? Path(entry.get<std::string>()).lexically_normal() : Path();
    // A downloaded folder's list must not reach outside the folder.
    if (!name.empty() && name.is_relative() && *name.begin() != ".." && name != ".") names_.insert(name);
  }
  is_stored_ = true;
}

bool WrittenFiles::has(const Path& name) const {
  if (!names_.contains(name)) return false;
  const fs::file_status status = fs::symlink_status(folder_ / name);
  if (!fs::exists(status) || fs::is_symlink(status)) return false;
  return std::ranges::count(kLogFiles, name) == 0 || starts_as_log(folder_ / name);
}

void WrittenFiles::refuse_others(std::span<const Path> paths) const {
  std::vector<Path> others;
  for (const Path& path : paths) {
    const Path name = path.lexically_relative(folder_);
    if (fs::exists(fs::symlink_status(path)) && !has(name)) others.push_back(name);
  }
  if (!others.empty()) throw foreign_files_error(folder_, others);
}

void WrittenFiles::add(std::span<const Path> names) {
  std::vector<Path> paths;
  for (const Path& name : names) paths.push_back(folder_ / name);
  refuse_others(paths);
  std::set<Path> listed(names.begin(), names.end());
  std::ranges::copy_if(names_, std::inserter(listed, listed.end()), [&](const Path& name) { return has(name); });
  if (is_stored_ && listed == names_) return;
  Json list = Json::array();
  for (const Path& name : listed) list.push_back(name.native());
  write_json(folder_ / kWrittenFilesList, Json{{kListField, list}});
  names_ = std::move(listed);
  is_stored_ = true;
}

InputError foreign_files_error(const Path& folder, std::span<const Path> names) {
  return InputError(
      "{} already holds {}, which Braid has no record of writing and will not replace. Move {}, or "
      "choose another output_dir",
      folder, fmt::join(names, ", "), names.size() == 1 ? "it" : "them");
}

}  // namespace braid::checkpoint
