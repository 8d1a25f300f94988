#include "model/export/export.h"

#include <array>

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include "backend/ops/weight_matrix.h"
#include "base/error.h"
#include "checkpoint/safetensors/safetensors.h"
#include "checkpoint/storage/points.h"
#include "checkpoint/storage/written_files.h"
#include "model/architectures/read_config.h"
#include "model/export/exported_values.h"
#include "model/export/lockstep_write.h"
#include "model/export/towers.h"
#include "model/hf/adapter_tensors.h"
#include "model/hf/base_record.h"
#include "model/hf/expert_files.h"
#include "model/hf/fp8_weights.h"
#include "text/tokenizer_file.h"

namespace braid::model {
namespace {

namespace fs = std::filesystem;

// The files of the tokenizer, and of a wrapper's processor.
constexpr auto kTokenizerFiles = std::to_array<std::string_view>(
    {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json",
     "merges.txt", "tokenizer.model", "chat_template.jinja", "chat_template.json", "preprocessor_config.json",
     "processor_config.json", "video_preprocessor_config.json"});
constexpr std::array<std::string_view, 6> kModelFiles{
    "config.json",         "generation_config.json",    "model.safetensors.index.json",
    "adapter_config.json", "adapter_model.safetensors", kChangedBaseFile};

Json generation_config(const Pretrained& pretrained, const std::set<int32_t>& stop_ids) {
  const Path path = pretrained.source.file("generation_config.json");
  Json config = fs::exists(path) ? read_json_object(path) : Json::object();
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    const Json* id = find_member(fs::exists(path) ? pretrained.source.overrides : pretrained.config_json, key);
    if (id != nullptr) config[key] = *id;
  }
  const Json* given = find_member(config, "eos_token_id");
  Json ids = Json::array();
  if (given != nullptr) ids = given->is_array() ? *given : Json::array({*given});
  for (const int32_t id : stop_ids) {
    if (std::find(ids.begin(), ids.end(), id) != ids.end()) continue;
    ids.push_back(id);
    config["eos_token_id"] = ids;
    // With this flag, transformers may rebuild the file from config.json and lose the new id.
    config.erase("_from_model_config");
  }
  return config;
}

void write_chat_templates(const Path& folder, const std::map<std::string, std::string>& templates) {
  for (const auto& [name, text] : templates) {
    fs::create_directories((folder / name).parent_path());
    write_file_atomically(folder / name, text);
  }
  if (templates.empty()) return;
  // Some programs prefer the template in these two files, so they must not keep an older one.
  fs::remove(folder / "chat_template.json");
  const Path config_path = folder / "tokenizer_config.json";
  if (!fs::exists(config_path)) return;
  if (Json config = read_json_object(config_path); config.erase("chat_template") > 0) write_json(config_path, config);
}

void write_added_tokens(const Path& folder, const std::map<std::string, int32_t>& tokens) {
  if (tokens.empty()) return;
  nlohmann::json added;
  text::add_special_tokens(added, tokens);
  nlohmann::json tokenizer = text::parse_tokenizer_json(folder / "tokenizer.json");
  text::add_special_tokens(tokenizer, tokens);
  write_file_atomically(folder / "tokenizer.json", tokenizer.dump());
  const Path config_path = folder / "tokenizer_config.json";
  Json config = fs::exists(config_path) ? read_json_object(config_path) : Json();
  if (!config.contains("added_tokens_decoder")) return;
  for (Json token : added["added_tokens"]) {
    const std::string id = token["id"].dump();
    token.erase("id");
    config["added_tokens_decoder"][id] = std::move(token);
  }
  write_json(config_path, config);
}

// Everything is written to a staging folder first. The config file, which marks the folder as a model or an adapter, is
// written last.
template <typename WriteWeights>
void write_folder(const Pretrained& pretrained, const ExportRequest& request, std::string_view config_name,
                  const Json& config, const WriteWeights& write_weights) {
  const StagedFolder staged(partial_path(request.folder / "export"));
  write_weights(staged.path());
  for (const std::string_view name : kTokenizerFiles) {
    const bool is_processors = name.ends_with("processor_config.json");
    const Path from =
        (is_processors ? pretrained.source.processor_folder() : pretrained.source.tokenizer_folder()) / name;
    if (fs::exists(from)) write_file_atomically(staged.path() / name, read_file(from));
  }
  if (const std::optional<vision::Processor>& processor = pretrained.source.images->processor) {
    for (const auto& [name, text] : processor->changed_files) write_file_atomically(staged.path() / name, text);
  }
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    if (request.special_tokens.empty() || !fs::exists(staged.path() / name)) continue;
    Json fields = read_json_object(staged.path() / name);
    fields.update(request.special_tokens);
    write_json(staged.path() / name, fields);
  }
  write_added_tokens(staged.path(), pretrained.source.text.added_tokens);
  write_chat_templates(staged.path(), request.chat_templates);
  write_json(staged.path() / "generation_config.json", generation_config(pretrained, request.stop_ids));

  checkpoint::fault_point("export written");
  checkpoint::WrittenFiles written(request.folder);
  written.refuse_others(model_files_in(request.folder));
  std::vector<Path> names{config_name};
  for (const Path& file : model_files_in(staged.path())) names.push_back(file.lexically_relative(staged.path()));
  written.add(names);
  for (const Path& old : model_files_in(request.folder)) fs::remove(old);
  for (const Path& file : model_files_in(staged.path())) {
    const Path target = request.folder / file.lexically_relative(staged.path());
    fs::create_directories(target.parent_path());
    fs::rename(file, target);
  }
  checkpoint::fault_point("export moved");
  request.card.write(request.folder, config_name == "adapter_config.json",
                     pretrained.config.architecture->text != nullptr);
  write_json(request.folder / config_name, config);
  written.forget_missing();
}

// Names what is being exported, for a message.
std::string origin_of_weights(const Pretrained& pretrained, const ExportRequest& request) {
  const ModelSource& source = pretrained.source;
  const Path& adapter_or_base = source.has_adapter() ? source.adapter : source.base;
  const Path& origin = source.checkpoint.empty() ? adapter_or_base : source.checkpoint;
  return fmt::format("exporting from {} to {}", origin, request.folder);
}

void write_model(const Pretrained& pretrained, const ExportRequest& request,
                 const std::vector<checkpoint::TensorToWrite>& tensors,
                 const checkpoint::StoredTensors* before_training = nullptr) {
  Json config = exported_config(pretrained.config_json, pretrained.config);
  if (!request.base_types) {
    for (const char* key : {"dtype", "torch_dtype"}) {
      const char* name = request.dtype == DType::bf16 ? "bfloat16" : "float32";
      config[key] = name;
      text_section(config)[key] = name;
    }
  } else if (!pretrained.config.fp8_block.empty()) {
    config["quantization_config"] = pretrained.config_json["quantization_config"];
  }
  const std::vector<checkpoint::TensorToWrite> all =
      with_towers(checked_and_downcast(tensors, request.dtype, origin_of_weights(pretrained, request), before_training),
                  request.dtype, pretrained);
  write_folder(pretrained, request, "config.json", config,
               [&](const Path& folder) { checkpoint::write_model_weights(folder, all, request.dtype); });
}

bool trains_tied_matrix(const Pretrained& pretrained) {
  const ModelSpec& model = pretrained.model.spec;
  return pretrained.config.tied && model.groups[model.units.front().groups.front()].trainable;
}

Tensor read_range(const checkpoint::StoredTensor& tensor, int64_t begin, int64_t end) {
  Tensor run = at::empty({end - begin}, at::kFloat);
  tensor.read(begin, run);
  return run;
}

void read_in_chunks(const checkpoint::StoredTensor& tensor, const FilePart& part, const checkpoint::TensorSink& sink) {
  for (int64_t begin = part.begin; begin < part.end(); begin += kStagedElements)
    sink(read_range(tensor, begin, std::min(begin + kStagedElements, part.end())));
}

// Gives the sink the part's elements in the model's order.
using ReadPart =
    std::function<void(int group, const TensorSpec& tensor, const FilePart& part, const checkpoint::TensorSink& sink)>;

// Returns a sink that passes on each matrix of a stack transposed, once it has all of it.
checkpoint::TensorSink transposing(const Shape& stack, const checkpoint::TensorSink& sink) {
  return [&sink, matrix = at::empty({stack[1], stack[2]}, at::kFloat), filled = int64_t{0}](const Tensor& run) mutable {
    for (Tensor rest = run.flatten(); rest.numel() > 0;) {
      const int64_t count = std::min(rest.numel(), matrix.numel() - filled);
      matrix.view(-1).narrow(0, filled, count).copy_(rest.narrow(0, 0, count));
      rest = rest.slice(0, count);
      filled = (filled + count) % matrix.numel();
      if (filled == 0) sink(matrix.t().contiguous());
    }
  };
}

checkpoint::TensorToWrite to_write(const ModelSpec& model, int group, const TensorSpec& tensor, const FilePart& part,
                                   const ReadPart& read) {
  const auto produce = [=, &tensor](const checkpoint::TensorSink& sink) {
    if (part.inputs_first && sink) return read(group, tensor, part, transposing(part.shape, sink));
    if (!part.experts_last || !sink) return read(group, tensor, part, sink);
    std::vector<Tensor> runs;
    read(group, tensor, part, [&](const Tensor& run) { runs.push_back(run.cpu()); });
    sink(at::cat(runs).view({tensor.shape[0], -1}).t().contiguous());
  };
  Shape shape = part.shape;
  if (part.inputs_first) std::swap(shape[1], shape[2]);
  return {part.name, shape, produce, model.groups[group].exact ? std::optional(DType::f32) : std::nullopt};
}

std::vector<checkpoint::TensorToWrite> tensors_of_model(const Pretrained& pretrained, const ExportRequest& request,
                                                        const ReadPart& read) {
  const ModelSpec& model = pretrained.model.spec;
  std::vector<checkpoint::TensorToWrite> tensors;
  for (int group = 0; group < std::ssize(model.groups); ++group) {
    for (const TensorSpec& tensor : model.groups[group].tensors) {
      if (tensor.is_only_in_adapter() || passes_through(pretrained, model.groups[group], tensor)) continue;
      for (const FilePart& part : parts_in_model_files(tensor, pretrained.config)) {
        const checkpoint::TensorToWrite exact = to_write(model, group, tensor, part, read);
        std::ranges::move(request.base_types ? request.base_types->convert(tensor, part, exact) : std::vector{exact},
                          std::back_inserter(tensors));
      }
    }
  }
  return tensors;
}

std::vector<checkpoint::TensorToWrite> tensors_of_adapter(const Pretrained& pretrained, const ReadPart& read_trained) {
  // A frozen tensor is read from its file, since the store may hold it rounded.
  const ReadPart as_loaded = [&](int /*group*/, const TensorSpec& tensor, const FilePart& part,
                                 const checkpoint::TensorSink& sink) {
    if (sink) read_in_chunks(pretrained.stored.at(tensor.name), part, sink);
  };
  const ModelSpec& model = pretrained.model.spec;
  std::vector<checkpoint::TensorToWrite> tensors;
  for (int group = 0; group < std::ssize(model.groups); ++group) {
    for (const TensorSpec& tensor : model.groups[group].tensors) {
      FilePart part = part_in_adapter_file(tensor, pretrained.config, *pretrained.tuning.adapter);
      const auto add = [&](std::string key, const ReadPart& read) {
        part.name = std::move(key);
        tensors.push_back(to_write(model, group, tensor, part, read));
      };
      if (model.groups[group].changes()) {
        add(kAdapterKeyPrefix + part.name, read_trained);
      } else if (pretrained.adapter_keys.contains(tensor.name)) {
        add(key_of_carried_tensor(pretrained, tensor.name), as_loaded);
      }
      // PEFT gives each use of a tied matrix its own copy.
      if (trains_tied_matrix(pretrained) && tensor.module() == pretrained.config.embedding_module())
        add(kAdapterKeyPrefix + kHeadModule + ".weight", read_trained);
    }
  }
  return tensors;
}

// Returns the tensors in write order, which is the same on every rank. Ranks that do not write pass no sink.
std::vector<checkpoint::TensorToWrite> tensors_to_export(const Pretrained& pretrained, const ExportRequest& request,
                                                         bool as_adapter, const ReadPart& read) {
  std::vector<checkpoint::TensorToWrite> tensors =
      as_adapter ? tensors_of_adapter(pretrained, read) : tensors_of_model(pretrained, request, read);
  put_wider_types_first(tensors, request.dtype);
  return tensors;
}

void write_adapter(const Pretrained& pretrained, const ExportRequest& request,
                   const std::vector<checkpoint::TensorToWrite>& tensors) {
  Json config = pretrained.tuning.adapter->fields();
  config["base_model_name_or_path"] = pretrained.source.base_name;
  config["revision"] = pretrained.source.base_revision.empty() ? Json() : Json(pretrained.source.base_revision);
  // PEFT loads only the copies that the config names.
  for (const std::string& module : {pretrained.config.embedding_module(), kHeadModule}) {
    if (trains_tied_matrix(pretrained) && !pretrained.tuning.adapter->saves(module))
      config["modules_to_save"].push_back(module);
  }
  exclude_towers(config, pretrained);
  const std::vector<checkpoint::TensorToWrite> all = with_adapter_of_towers(
      checked_and_downcast(tensors, request.dtype, origin_of_weights(pretrained, request)), request.dtype, pretrained);
  write_folder(pretrained, request, "adapter_config.json", config, [&](const Path& folder) {
    checkpoint::write_safetensors(folder / "adapter_model.safetensors", all, request.dtype);
    write_json(folder / kChangedBaseFile, record_of_base(pretrained));
  });
}

Tensor base_part(const Pretrained& pretrained, const TensorSpec& tensor, const FilePart& part, QuantType quant_type) {
  return ops::as_quantised(quant_type, read_range(pretrained.stored.at(tensor.name), part.begin, part.end()))
      .view(part.shape);
}

Tensor merged_dense(const Pretrained& pretrained, const TensorSpec& tensor, Tensor weight) {
  const std::string module = tensor.module();
  if (const auto rows = pretrained.stored.find(module + kTokenRowsSuffix); rows != pretrained.stored.end()) {
    for (int64_t row = 0; const int64_t id : pretrained.tuning.adapter->token_ids(module)) {
      rows->second.read(row * weight.size(1), weight[id]);
      ++row;
    }
  }
  const auto lora_a = pretrained.stored.find(module + kLoraASuffix);
  if (tensor.kind != TensorKind::linear || lora_a == pretrained.stored.end()) return weight;
  const Tensor lora_b = pretrained.stored.at(module + kLoraBSuffix).read_all();
  weight.addmm_(lora_b, lora_a->second.read_all(), 1, pretrained.tuning.adapter->scale(module));
  if (!pretrained.tuning.adapter->is_dora()) return weight;
  return weight.mul_(pretrained.stored.at(module + kMagnitudeSuffix).read_all().div_(weight.norm(2, 1)).unsqueeze(1));
}

// Returns parts of the base's tensors with the adapter merged in. PEFT's file interleaves the experts' B matrices, so B
// is read once for all of a tensor's parts.
class Merger {
 public:
  explicit Merger(const Pretrained& pretrained) : pretrained_(pretrained) {}

  Tensor merged(const TensorSpec& tensor, const FilePart& part, QuantType quant_type) {
    Tensor weight = base_part(pretrained_, tensor, part, quant_type);
    if (tensor.kind != TensorKind::experts) return merged_dense(pretrained_, tensor, weight);
    const auto lora_a = pretrained_.stored.find(tensor.name + kLoraASuffix);
    if (lora_a == pretrained_.stored.end()) return weight;
    if (name_ != tensor.name) {
      name_ = tensor.name;
      lora_b_ = pretrained_.stored.at(tensor.name + kLoraBSuffix).read_all();
      const ExpertMatrices matrices = matrices_of(tensor, pretrained_.config);
      scale_ = pretrained_.tuning.adapter->of_experts(matrices.name, matrices.targets)->scale;
    }
    // A part has all the experts, or one projection of one.
    if (part.shape == tensor.shape) return weight.baddbmm_(lora_b_, lora_a->second.read_all(), 1, scale_);
    const int64_t first_row = part.begin / tensor.shape[2];
    return weight.addmm_(lora_b_.flatten(0, 1).narrow(0, first_row, part.shape[0]),
                         lora_a->second.read_rows(first_row / tensor.shape[1], 1)[0], 1, scale_);
  }

 private:
  const Pretrained& pretrained_;
  std::string name_;
  Tensor lora_b_;
  double scale_ = 1;
};

DType precision_of_run(const ModelSource& source) {
  return source.checkpoint.empty() ? DType::f32 : type_named(source.run.at("plan").at("precision").get<std::string>());
}

ExportType export_type_of_run(const ModelSource& source) {
  return export_type(source.run.at("options").at("save_dtype").get<std::string>(), precision_of_run(source));
}

}  // namespace

DType stored_dtype(const Pretrained& pretrained) {
  const ModelSource& source = pretrained.source;
  if (!source.checkpoint.empty()) return export_type_of_run(source).dtype;
  std::set<std::string> always_fp32;
  for (const GroupSpec& group : pretrained.model.spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      if (group.exact) always_fp32.insert(tensor.name);
    }
  }
  const bool all_bf16 = std::ranges::all_of(pretrained.stored, [&](const auto& entry) {
    return entry.second.dtype() == DType::bf16 || always_fp32.contains(entry.first) ||
           (source.has_adapter() && !pretrained.adapter_keys.contains(entry.first));
  });
  return all_bf16 ? DType::bf16 : DType::f32;
}

ExportType stored_export_type(const Pretrained& pretrained) {
  const ModelSource& source = pretrained.source;
  if (!source.checkpoint.empty()) return export_type_of_run(source);
  const DType dtype = stored_dtype(pretrained);
  const bool is_all_fp32 = std::ranges::all_of(pretrained.stored, [](const auto& entry) {
    return entry.second.dtype() == DType::f32 && !is_all_fp8(entry.second);
  });
  const bool needs_own_types = dtype == DType::f32 && !is_all_fp32;
  return {.dtype = dtype, .is_as_base = needs_own_types && !source.has_adapter() && can_keep_base_types(pretrained)};
}

ExportType export_type(std::string_view save_dtype, DType precision) {
  const bool bf16 = save_dtype == "bf16" || (save_dtype != "fp32" && precision == DType::bf16);
  return {.dtype = bf16 ? DType::bf16 : DType::f32, .is_as_base = save_dtype == "base"};
}

void check_save_dtype(const Pretrained& pretrained, std::string_view save_dtype) {
  if (save_dtype != "base") return;
  if (pretrained.tuning.adapter)
    throw InputError("the type 'base' is for a whole model, not an adapter. Use braid merge --save-dtype base");
  const BaseTypes checked(pretrained);
}

ExportRequest export_request(const Pretrained& pretrained, const Path& folder, ExportType type) {
  const ModelSource& source = pretrained.source;
  ExportRequest request{.folder = folder,
                        .dtype = type.dtype,
                        .chat_templates = exported_templates(source),
                        .stop_ids = stop_ids_of_run(source),
                        .special_tokens = source.text.special_tokens};
  if (type.is_as_base) request.base_types.emplace(pretrained);
  request.card = ModelCard::of_stored(source);
  return request;
}

void export_trained(const engine::Engine& engine, const ExportRequest& request) {
  const auto read = [&](int index, const TensorSpec& tensor, const FilePart& part, const checkpoint::TensorSink& sink) {
    const engine::ParamGroup& group = engine.store.groups()[index];
    engine.store.collect(engine.world.everyone(), group, tensor, part.begin, part.end(), sink);
  };
  const std::vector<checkpoint::TensorToWrite> tensors =
      tensors_to_export(engine.pretrained, request, engine.pretrained.tuning.adapter.has_value(), read);
  write_in_lockstep(engine.world.everyone(), tensors, [&](const std::vector<checkpoint::TensorToWrite>& in_order) {
    if (engine.pretrained.tuning.adapter) {
      write_adapter(engine.pretrained, request, in_order);
    } else {
      write_model(engine.pretrained, request, in_order, &engine.pretrained.stored);
    }
  });
}

void export_stored(const Pretrained& pretrained, const ExportRequest& request) {
  const auto read = [&](int /*group*/, const TensorSpec& tensor, const FilePart& part,
                        const checkpoint::TensorSink& sink) {
    read_in_chunks(pretrained.stored.at(tensor.name), part, sink);
  };
  const bool as_adapter = pretrained.tuning.adapter.has_value();
  const std::vector<checkpoint::TensorToWrite> tensors = tensors_to_export(pretrained, request, as_adapter, read);
  if (as_adapter) {
    write_adapter(pretrained, request, tensors);
  } else {
    write_model(pretrained, request, tensors);
  }
}

void export_merged(const Pretrained& pretrained, const ExportRequest& request) {
  check_towers_are_unchanged(pretrained);
  Merger merger(pretrained);
  const auto read = [&](int group, const TensorSpec& tensor, const FilePart& part, const checkpoint::TensorSink& sink) {
    sink(merger.merged(tensor, part, pretrained.model.spec.groups[group].quant_type));
  };
  write_model(pretrained, request, tensors_to_export(pretrained, request, false, read));
}

Tensor whole_model_tensor(const Pretrained& pretrained, const std::string& name, DType saved_as) {
  const auto [group, tensor] = pretrained.model.spec.find(name);
  Tensor values = Merger(pretrained).merged(tensor, {name, tensor.shape}, group.quant_type);
  if (pretrained.source.has_adapter() || saved_as == DType::f32 || saved_as != precision_of_run(pretrained.source))
    return values;
  const Tensor rounded = values.new_empty(values.sizes(), ops::scalar_type(saved_as));
  downcast_weights(values.view(-1), rounded.view(-1));
  return values.copy_(rounded);
}

std::vector<Path> model_files_in(const Path& folder) {
  std::vector<Path> files;
  if (!fs::is_directory(folder)) return files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const bool weights = name == "model.safetensors" || (name.starts_with("model-") && name.ends_with(".safetensors"));
    if (weights || std::ranges::count(kModelFiles, name) + std::ranges::count(kTokenizerFiles, name) > 0)
      files.push_back(entry.path());
  }
  if (const Path named = folder / text::kNamedTemplatesFolder; fs::is_directory(named)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(named)) {
      if (entry.path().extension() == ".jinja") files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

void check_output_folder(const ModelSource& source, const Path& folder) {
  if (!fs::exists(folder)) return;
  if (!fs::is_directory(folder)) throw InputError("output_dir: {} is a file", folder);
  for (const Path& input : {source.base, source.adapter, source.checkpoint}) {
    if (fs::exists(input) && fs::equivalent(input, folder))
      throw InputError("output_dir: {} is the model being read; choose another", folder);
  }
}

}  // namespace braid::model
