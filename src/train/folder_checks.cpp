#include "train/folder_checks.h"

#include "checkpoint/safetensors/safetensors.h"
#include "checkpoint/storage/written_files.h"
#include "data/readers/sources.h"
#include "model/export/export.h"
#include "train/run_folder.h"

namespace braid::train {
namespace {

namespace fs = std::filesystem;

void refuse_to_replace_model(const model::ModelSource& source, std::span<const Path> replaced) {
  for (const Path& folder : {source.base, source.adapter, source.checkpoint}) {
    for (const Path& file : folder.empty() ? std::vector<Path>() : entries_of(folder))
      refuse_to_replace(file, replaced);
  }
}

// Lists only the logs that this job writes, so the user's own files may have the names of the others.
std::vector<Path> files_to_write(const PreparedJob& prepared) {
  const Job& job = prepared.job;
  const Path folder = job.options.output_dir;
  std::vector<Path> files = model::model_files_in(folder);
  files.insert(files.end(), {folder / checkpoint::kRecordFile, folder / checkpoint::kMetricsFile});
  if (job.eval_rows.size() > 0) files.push_back(folder / checkpoint::kEvaluationsFile);
  if (job.samples) files.push_back(folder / checkpoint::kSamplesFile);
  if (job.task().generates) files.push_back(folder / checkpoint::kCompletionsFile);
  if (job.task().reference == config::Reference::precomputed) files.push_back(folder / checkpoint::kReferenceFile);
  if (prepared.pretrained.model.spec.experts > 0) files.push_back(folder / checkpoint::kExpertsFile);
  return files;
}

}  // namespace

void refuse_to_replace(const Path& input, std::span<const Path> replaced) {
  // A pipe has no canonical path, and no command replaces one.
  std::error_code unresolved;
  const Path resolved = fs::canonical(input, unresolved);
  if (unresolved) return;
  for (const Path& path : replaced) {
    const Path relative = resolved.lexically_relative(fs::weakly_canonical(path, unresolved));
    if (relative.empty() || *relative.begin() == "..") continue;
    throw InputError("this command reads {}, and would replace it{}. Move it, or choose another output_dir", input,
                     fs::is_symlink(input) ? fmt::format(": it is a link to {}", path) : "");
  }
}

void check_nothing_is_in_the_way(const PreparedJob& prepared) {
  const config::Options& options = prepared.job.options;
  const Path folder = options.output_dir;
  const std::vector<Path> to_write = files_to_write(prepared);
  std::vector<Path> replaced = RunFolder::run_files(folder);
  replaced.insert(replaced.end(), to_write.begin(), to_write.end());
  if (!options.chat_template.empty()) refuse_to_replace(options.chat_template, replaced);
  for (const data::Dataset* rows : {&prepared.job.train_rows, &prepared.job.eval_rows}) {
    if (!rows->inputs()) continue;
    for (const data::DataFile& file : rows->inputs()->files) refuse_to_replace(file.path, replaced);
  }
  refuse_to_replace_model(prepared.pretrained.source, replaced);

  checkpoint::WrittenFiles(folder).refuse_others(to_write);
  if (const std::vector<Path> others = checkpoint::CheckpointFolders(folder).lookalikes(); !others.empty())
    throw checkpoint::foreign_files_error(folder, others);
}

void check_nothing_is_in_the_way(const model::ModelSource& source, const Path& folder) {
  const std::vector<Path> replaced = model::model_files_in(folder);
  refuse_to_replace_model(source, replaced);
  checkpoint::WrittenFiles(folder).refuse_others(replaced);
}

std::optional<std::string> damage_to_export(const Path& folder) try {
  const checkpoint::WrittenFiles written(folder);
  const bool is_adapter = written.names().contains("adapter_model.safetensors");
  read_json_object(folder / (is_adapter ? "adapter_config.json" : "config.json"));
  if (is_adapter) {
    checkpoint::read_safetensors(folder / "adapter_model.safetensors");
  } else {
    checkpoint::read_model_weights(folder);
  }
  for (const Path& name : written.names()) {
    if (RunFolder::is_own_name(name)) continue;
    if (!fs::exists(folder / name)) return fmt::format("{} is missing", folder / name);
    if (name.extension() == ".json") read_json_object(folder / name);
  }
  return std::nullopt;
} catch (const UnreadableFile&) {
  throw;
} catch (const InputError& error) {
  return error.what();
}

}  // namespace braid::train
