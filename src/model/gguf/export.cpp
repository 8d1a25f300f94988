#include "model/gguf/export.h"

#include "base/log.h"
#include "checkpoint/storage/written_files.h"
#include "model/export/export.h"
#include "model/gguf/adapter_tensors.h"
#include "model/gguf/file/export_names.h"
#include "model/gguf/file/hf_config.h"
#include "model/gguf/file_tensors.h"
#include "model/gguf/modelfile.h"
#include "model/gguf/projector.h"

namespace braid::gguf {
namespace {

constexpr uint32_t kQuantisationVersion = 2;

// bf16 holds bf16 weights exactly. For any others, f16 keeps three more bits of what training changed.
const TensorType& chosen_type(const model::Pretrained& pretrained, const ExportOptions& options) {
  if (options.type != "auto") return tensor_type_named(options.type);
  return !pretrained.source.has_adapter() && model::stored_dtype(pretrained) == DType::bf16 ? kBf16 : kF16;
}

Metadata sampling_keys(const model::SamplingDefaults& sampling) {
  Metadata keys;
  for (const auto& [key, value] :
       {std::pair("temp", sampling.temperature), std::pair("top_p", sampling.top_p), std::pair("min_p", sampling.min_p),
        std::pair("penalty_repeat", sampling.repetition_penalty)}) {
    if (value) keys[fmt::format("general.sampling.{}", key)] = static_cast<float>(*value);
  }
  if (sampling.top_k) keys["general.sampling.top_k"] = static_cast<int32_t>(*sampling.top_k);
  return keys;
}

void check_nothing_is_lost(const model::ModelSource& source, const Path& folder, std::span<const Path> names,
                           bool overwrite) {
  for (const Path& name : names) {
    if (std::error_code missing; std::filesystem::equivalent(source.gguf, folder / name, missing))
      throw InputError("output_dir: {} is the model being read; choose another", folder / name);
    if (std::filesystem::is_directory(folder / name)) throw InputError("output_dir: {} is a folder", folder / name);
    checkpoint::WrittenFiles(folder).refuse_others(std::array{folder / name});
    if (overwrite || !exists(std::filesystem::symlink_status(folder / name))) continue;
    throw InputError("{} already holds {}. Choose another output_dir, or replace it with --overwrite-output-dir",
                     folder, name);
  }
}

// Moves the staged files into place. `names` ends with the Modelfile.
void commit_files(const StagedFolder& staged, const Path& folder, std::span<const Path> names) {
  checkpoint::WrittenFiles(folder).add(names);
  // Remove the old Modelfile first, so that a crash never leaves one model's template beside another's weights.
  std::filesystem::remove(folder / kModelfile);
  for (const Path& name : names) commit_rename(staged.path() / name, folder / name);
}

}  // namespace

Path export_gguf(const model::Pretrained& pretrained, const ExportOptions& options) {
  const model::ModelSource& source = pretrained.source;
  const Path folder = options.output_dir;
  const TensorType& type = chosen_type(pretrained, options);
  // A tower is small, and loses more to quantisation than a decoder does.
  const std::optional<Projector> projector =
      pretrained.config.tower ? projector_of(pretrained, type.block_values > 1 ? kF16 : type) : std::nullopt;
  if (!pretrained.config.tower && !pretrained.towers.empty()) log::note("The GGUF file holds only the text model.");
  std::vector names{Path(kGgufFile), Path(kModelfile)};
  if (projector) names.insert(names.begin(), kProjectorFile);
  check_nothing_is_lost(source, folder, names, options.overwrite_output_dir);
  const bool has_earlier_tower = checkpoint::WrittenFiles(folder).has(kProjectorFile);
  if (has_earlier_tower)
    check_nothing_is_lost(source, folder, std::array{Path(kProjectorFile)}, options.overwrite_output_dir);
  if (source.has_adapter() && source.random_seed)
    throw InputError("{} was trained on random weights, so it has no base to be folded into", options.model);

  const TargetArchitecture architecture = target_architecture(pretrained);
  if (options.will_be_read && !reads_architecture(architecture.map.architecture)) {
    throw InputError("check_data reads the file back, and Braid only writes llama.cpp's {}. Export without it",
                     architecture.map.architecture);
  }
  const text::TextFormat format = model::text_format_of(source, std::time(nullptr));
  TargetText text = target_text(pretrained, format);
  const model::SamplingDefaults sampling = model::sampling_defaults(source);
  const std::string description = modelfile({Path(".") / kGgufFile}, format.chat_template, text, sampling);
  Metadata metadata = architecture.metadata;
  if (projector && pretrained.config.tower->deep_stack_count() > 0) {
    metadata[architecture.map.architecture + ".n_deepstack_layers"] =
        static_cast<uint32_t>(pretrained.config.tower->deep_stack_count());
  }
  metadata.merge(text.metadata);
  metadata.merge(sampling_keys(sampling));
  metadata["general.file_type"] = type.file_type;
  metadata["general.quantization_version"] = kQuantisationVersion;

  if (source.has_adapter())
    log::note("Merging the adapter {} with its base, {}, as a new model in {}.", options.model, source.base_name,
              folder);
  const StagedFolder staged(partial_path(folder / "export"));
  const int64_t bytes = write_gguf(staged.path() / kGgufFile, metadata, file_tensors(pretrained, architecture, type));
  if (projector) write_gguf(staged.path() / kProjectorFile, projector->metadata, projector->tensors);
  write_file_atomically(staged.path() / kModelfile, description);
  // One model's tower must never lie beside another's weights.
  if (has_earlier_tower && !projector) std::filesystem::remove(folder / kProjectorFile);
  commit_files(staged, folder, names);
  if (projector) log::note("Wrote the vision tower to {}, for llama.cpp's --mmproj.", folder / kProjectorFile);
  log::note("Wrote {} ({}, in {}) and its {}.", folder / kGgufFile, log::bytes(static_cast<double>(bytes)), type.name,
            kModelfile);
  return folder / kGgufFile;
}

Path export_gguf_adapter(const model::Pretrained& pretrained, const ExportOptions& options) {
  const model::ModelSource& source = pretrained.source;
  if (!source.has_adapter()) throw InputError("format: {} is not an adapter. Use --format gguf", options.model);
  if (source.random_seed) throw InputError("{} was trained on random weights, so it has no base", options.model);
  const model::GgufMap map = target_architecture(pretrained).map;
  const TensorType& type = options.type == "auto" ? kF32 : tensor_type_named(options.type);
  const std::vector<FileTensor> tensors = adapter_tensors(pretrained, map, type);
  const text::TextFormat format = model::text_format_of(source, std::time(nullptr));
  const TargetText text = target_text(pretrained, format);
  const Path folder = options.output_dir;
  std::vector<Path> names{kAdapterFile, kModelfile};
  if (format.chat_template) names.insert(names.begin(), kTemplateFile);
  check_nothing_is_lost(source, folder, names, options.overwrite_output_dir);

  // With an alpha of 0, llama.cpp applies no scale of its own.
  const Metadata metadata{{"general.architecture", map.architecture},
                          {"general.type", std::string("adapter")},
                          {"general.file_type", type.file_type},
                          {"adapter.type", std::string("lora")},
                          {"adapter.lora.alpha", 0.F}};
  const Path base = source.gguf.empty() ? "./base.gguf" : source.gguf;
  const StagedFolder staged(partial_path(folder / "export"));
  const int64_t bytes = write_gguf(staged.path() / kAdapterFile, metadata, tensors);
  write_file_atomically(staged.path() / kModelfile, modelfile({base, Path(".") / kAdapterFile}, format.chat_template,
                                                              text, model::sampling_defaults(source)));
  if (format.chat_template)
    write_file_atomically(staged.path() / kTemplateFile,
                          std::get<std::string>(text.metadata.at("tokenizer.chat_template")));
  commit_files(staged, folder, names);
  log::note("Wrote {} ({}, in {}) and its {}.", folder / kAdapterFile, log::bytes(static_cast<double>(bytes)),
            type.name, kModelfile);
  if (source.gguf.empty()) log::note("Ollama needs a GGUF file of {} beside them, as base.gguf.", source.base_name);
  return folder / kAdapterFile;
}

}  // namespace braid::gguf
