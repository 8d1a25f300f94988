#include "model/gguf/export.h"

#include "base/log.h"
#include "checkpoint/storage/written_files.h"
#include "model/export/export.h"
#include "model/gguf/modelfile.h"
#include "model/gguf/tensors.h"

namespace braid::gguf {
namespace {

constexpr std::string_view kGgufFile = "model.gguf";
constexpr std::string_view kModelfile = "Modelfile";
constexpr uint32_t kQuantisationVersion = 2;

// bf16 holds bf16 weights exactly. For any others, f16 keeps three more bits of what training changed.
const TensorType& chosen_type(const model::Pretrained& pretrained, const ExportOptions& options) {
  if (options.type != "auto") return tensor_type_named(options.type);
  return !pretrained.source.has_adapter() && model::stored_dtype(pretrained) == DType::bf16 ? kBf16 : kF16;
}

void check_nothing_is_lost(const Path& folder, bool overwrite) {
  for (const std::string_view name : {kGgufFile, kModelfile}) {
    if (std::filesystem::is_directory(folder / name)) throw InputError("output_dir: {} is a folder", folder / name);
    checkpoint::WrittenFiles(folder).refuse_others(std::array{folder / name});
    if (overwrite || !exists(std::filesystem::symlink_status(folder / name))) continue;
    throw InputError("{} already holds {}. Choose another output_dir, or replace it with --overwrite-output-dir",
                     folder, name);
  }
}

}  // namespace

void export_gguf(const model::Pretrained& pretrained, const ExportOptions& options) {
  const model::ModelSource& source = pretrained.source;
  const Path folder = options.output_dir;
  check_nothing_is_lost(folder, options.overwrite_output_dir);
  if (source.has_adapter() && source.random_seed)
    throw InputError("{} was trained on random weights, so it has no base to be folded into", options.model);

  const TargetArchitecture architecture = target_architecture(pretrained);
  const text::TextFormat format = model::text_format_of(source, std::time(nullptr));
  TargetText text = target_text(pretrained, format);
  const std::string description = modelfile(kGgufFile, format.chat_template, text);
  const TensorType& type = chosen_type(pretrained, options);
  Metadata metadata = architecture.metadata;
  metadata.merge(text.metadata);
  metadata["general.file_type"] = type.file_type;
  metadata["general.quantization_version"] = kQuantisationVersion;

  if (source.has_adapter())
    log::note("Merging the adapter {} with its base, {}, as a new model in {}.", options.model, source.base_name,
              folder);
  const StagedFolder staged(partial_path(folder / "export"));
  const int64_t bytes = write_gguf(staged.path() / kGgufFile, metadata, file_tensors(pretrained, architecture, type));
  write_file_atomically(staged.path() / kModelfile, description);
  checkpoint::WrittenFiles(folder).add(std::array{Path(kGgufFile), Path(kModelfile)});
  // Remove the old Modelfile first, so that a crash never leaves one model's template beside another's weights.
  std::filesystem::remove(folder / kModelfile);
  for (const std::string_view name : {kGgufFile, kModelfile}) commit_rename(staged.path() / name, folder / name);
  log::note("Wrote {} ({}, in {}) and its {}.", folder / kGgufFile, log::bytes(static_cast<double>(bytes)), type.name,
            kModelfile);
}

}  // namespace braid::gguf
