#include "model/source/model_source.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "checkpoint/storage/manifest.h"
#include "config/recipes.h"
#include "hub/names.h"
#include "model/architectures/read_config.h"
#include "model/gguf/file/hf_files.h"
#include "model/source/from_options.h"
#include "model/source/model_folder.h"

namespace braid::model {
namespace {

using std::filesystem::exists;

// Returns the model's local folder, and records the commit that a hub name resolved to.
Path folder_of_model(ModelSource& source, const std::string& name, const std::string& revision, hub::Files files,
                     const Commits& pinned) {
  const bool is_local = std::filesystem::is_directory(name);
  if (!is_local && is_gguf_file(name)) {
    if (!revision.empty()) throw InputError("{} is a file, so it has no revision '{}'", name, revision);
    source.gguf = std::filesystem::absolute(name).lexically_normal();
    return gguf::folder_of_hf_files(name);
  }
  Path folder = hub::model_folder(name, !is_local && pinned.contains(name) ? pinned.at(name) : revision, files);
  if (is_local) refuse_folder_without_model(folder);
  if (!is_local && hub::is_commit(folder.filename().native())) source.commits[name] = folder.filename();
  return folder;
}

std::string text_member(const Json& object, std::string_view key) {
  const Json* member = find_member(object, key);
  return member != nullptr && member->is_string() ? member->get<std::string>() : "";
}

void read_changes_to_base(ModelSource& source) {
  source.base_record = read_json_object(source.adapter / kChangedBaseFile);
  const Json& changes = source.base_record;
  if (const Json* overrides = find_member(changes, "model_overrides")) source.overrides.update(*overrides);
  if (const Json* ids = find_member(changes, "new_token_ids")) {
    if (!ids->is_array() || !std::all_of(ids->begin(), ids->end(), std::mem_fn(&Json::is_number_unsigned)))
      throw InputError("{}: new_token_ids must be a list of ids", source.adapter / kChangedBaseFile);
    source.new_token_ids = ids->get<std::vector<int64_t>>();
  }
  if (const Json* name = find_member(changes, "quantize")) {
    if (std::ranges::count(kQuantTypeNames, text_member(changes, "quantize")) == 0)
      throw InputError("{}: quantize is {}, which is not implemented", source.adapter / kChangedBaseFile,
                       excerpt(*name));
    source.trained_on = quant_type_named(name->get<std::string>());
  }
  if (const Json* seed = find_member(changes, "random_seed");
      seed != nullptr && source.random_seed != seed->get<int64_t>()) {
    throw InputError("{} was trained on random weights, and works only with --init random --seed {}", source.adapter,
                     to_line(*seed));
  }
}

void find_base_of_adapter(ModelSource& source, const ModelRequest& request, hub::Files files, const Commits& pinned) {
  const Path config_path = source.adapter / "adapter_config.json";
  const Json config = read_json_object(config_path);
  const bool recorded = request.base_model.empty();
  source.base_name = recorded ? text_member(config, "base_model_name_or_path") : request.base_model;
  source.base_is_named = !recorded;
  // A local folder with the base's hub name is checked by its recorded contents, so the revision is ignored.
  const bool has_revision =
      recorded && !(std::filesystem::is_directory(source.base_name) && exists(source.adapter / kChangedBaseFile));
  source.base_revision = has_revision ? text_member(config, "revision") : "";
  if (source.base_name.empty()) throw InputError("{}: names no base model; give one with --base-model", config_path);
  try {
    source.base = folder_of_model(source, source.base_name, source.base_revision, files, pinned);
  } catch (const InputError& error) {
    throw InputError("{}\nThat is the base of the adapter {}; --base-model names another", error.what(),
                     source.adapter);
  }
  if (holds_adapter(source.base)) throw InputError("{} is an adapter, so it cannot be another's base", source.base);
  if (exists(source.adapter / kChangedBaseFile)) read_changes_to_base(source);
  if (exists(source.adapter / "chat_template.jinja"))
    source.text.chat_template = source.adapter / "chat_template.jinja";
}

ModelSource named_source(const ModelRequest& request) {
  return {.base_name = request.model, .base_revision = request.revision, .random_seed = request.random_seed};
}

// Whether `name` just means the model's own chat template. Other tools' configs name it by the model family.
bool names_own_template(const std::string& name, const Json& config) {
  constexpr std::array<std::string_view, 5> kFamilies{"qwen2", "qwen3", "qwen3_5", "gemma3", "phi3"};
  if (std::ranges::count(kFamilies, name) == 0 || exists(name)) return false;
  if (text_member(config, "model_type").starts_with(name)) return true;
  throw InputError("chat_template: Braid has no template of {} for a model of type {}; name a Jinja file", name,
                   text_member(config, "model_type"));
}

// Returns a folder for OWNER/NAME on the hub, and any other name as it is.
Path template_source(const std::string& name) {
  const Path path = name;
  const bool may_be_on_hub = std::ranges::count(name, '/') == 1 && !path.is_absolute() && !exists(path.parent_path()) &&
                             path.extension() != ".jinja" && path.extension() != ".j2";
  return may_be_on_hub ? hub::model_folder(name, "", hub::Files::without_weights) : path;
}

// New ids follow the tokenizer's last. Some models have spare rows there, and the others grow.
void add_tokens(ModelSource& source, const std::vector<std::string>& tokens) {
  if (tokens.empty()) return;
  const text::Tokenizer tokenizer =
      text::load_text_format(source.tokenizer_folder(), {}, 0, text::TemplateUse::rows, source.model_type()).tokenizer;
  int32_t size = tokenizer.size();
  for (const std::string& token : tokens) {
    if (data::trim(token).empty()) throw InputError("add_tokens: a token cannot be blank");
    const std::optional<int32_t> id = tokenizer.id_of(token);
    if (source.text.added_tokens.contains(token) || (id && tokenizer.is_added(*id))) continue;
    source.text.added_tokens[token] = id.value_or(size);
    if (id) continue;
    source.new_token_ids.push_back(size);
    ++size;
  }
  if (size > limits_of(source).vocab_size) source.overrides["vocab_size"] = size;
}

// A model whose images cannot be read still works on text.
std::shared_ptr<const vision::ImageSupport> image_support_of(const ModelSource& source) {
  const auto support = std::make_shared<vision::ImageSupport>();
  try {
    const TowerSpec tower = read_tower(overridden(source.config, source.overrides), source.base / "config.json");
    support->processor.emplace(tower, source.processor_folder(), source.max_pixels);
  } catch (const InputError& error) {
    support->refusal = error.what();
    if (source.max_pixels) throw InputError("max_pixels cannot be applied to this model: {}", error.what());
  }
  return support;
}

text::TextFormat load_format(const ModelSource& source, std::time_t now, text::TemplateUse use) {
  text::TextFormat format =
      text::load_text_format(source.tokenizer_folder(), source.text, now, use, source.model_type());
  format.images = source.images;
  return format;
}

void apply_changes(ModelSource& source, const ModelRequest& request) {
  source.overrides.update(request.overrides);
  add_tokens(source, request.add_tokens);
  const std::string& name = request.chat_template;
  if (!name.empty() && !names_own_template(name, source.config)) {
    source.text.chat_template = template_source(name);
    source.text.trained.reset();
  }
  source.text.system_prompt = request.system_prompt;
  source.text.prompt_format = request.prompt_format;
  source.text.alpaca_prompt = request.alpaca_prompt;
  if (!request.chat_template_kwargs.is_null()) source.text.variables = request.chat_template_kwargs;
  if (!request.special_tokens.is_null()) source.text.special_tokens = request.special_tokens;
  if (request.max_pixels) source.max_pixels = request.max_pixels;
  source.images = image_support_of(source);
  source.quant_type = request.quantize.value_or(source.gguf.empty() ? source.trained_on : QuantType::none);
  if (!source.gguf.empty() && source.quant_type != QuantType::none)
    throw InputError("quantize: {} is a GGUF file, whose matrices keep the types that they have there", source.gguf);
}

// If the checkpoint does not record its prompt defaults, they are rebuilt from its options.
text::PromptDefaults prompt_defaults_of(const Json& run, const ModelSource& source) {
  Json recorded = run.value("prompt_defaults", Json::object());
  if (!run.contains("prompt_defaults")) {
    for (const char* name : {"system_prompt", "chat_template_kwargs", "alpaca_prompt"}) {
      if (const Json* value = find_member(run.at("options"), name)) recorded[name] = *value;
    }
    if (recorded.value("alpaca_prompt", false) && exists(source.file("tokenizer.json"))) {
      recorded["layout"] = "alpaca";
      recorded["text_prefix"] = text::text_prefix_of(
          text::load_text_format(source.tokenizer_folder(), {}, 0, text::TemplateUse::rows, source.model_type())
              .tokenizer);
    }
  }
  const std::optional<text::PromptDefaults> defaults = text::PromptDefaults::from_json(recorded);
  if (!defaults) throw InputError("{}: prompt_defaults is damaged", source.checkpoint / checkpoint::kManifestFile);
  return *defaults;
}

// A checkpoint holds only the trained tensors. The tokenizer, and an adapter's base, come from the model that its run
// started from.
ModelSource find_checkpoint(const ModelRequest& request, hub::Files files) {
  if (request.random_seed || !request.revision.empty())
    throw InputError("{} is a checkpoint, so init and model_revision have no effect", request.model);
  const Json run = checkpoint::read_manifest(request.model).at("run");
  if (!run.contains("options"))
    throw InputError("{} is the optimizer state of a Session. Name the folder that it was saved to", request.model);
  ModelRequest original = model_request_of_run(run);
  if (!request.base_model.empty()) {
    original.model = request.base_model;
    original.revision = "";
    original.base_model = "";
  }
  const bool needs_base_weights = run.contains("adapter_config") && !original.random_seed;
  ModelSource source;
  try {
    const Json* commits = request.base_model.empty() ? find_member(run, "commits") : nullptr;
    source = find_model(original, needs_base_weights ? files : hub::Files::without_weights,
                        commits == nullptr ? Commits() : commits->get<Commits>());
  } catch (const InputError& error) {
    throw InputError("{}\nThat is the model that the checkpoint {} began from; --base-model names another",
                     error.what(), request.model);
  }
  if (!source.checkpoint.empty())
    throw InputError("{} is a checkpoint, so it cannot be another's base", original.model);
  source.checkpoint = request.model;
  source.base_is_named = !request.base_model.empty();
  source.run = run;
  source.config = run.at("config");
  source.trained_on = source.quant_type;
  source.text.trained = prompt_defaults_of(run, source);
  apply_changes(source, request);
  return source;
}

// Returns the text model's fields, with the overrides applied.
Json text_config_of(const ModelSource& source) {
  Json config = text_config_with_defaults(source.config);
  config.update(source.overrides);
  return config;
}

// Returns the model's maximum context length. YaRN extends it without always updating max_position_embeddings.
int64_t max_context_length(const Json& config) {
  constexpr double kNoLimit = std::numeric_limits<int32_t>::max();
  const auto number = [](const Json& object, const char* key, double otherwise) {
    const Json* value = find_member(object, key);
    return value != nullptr && value->is_number() ? value->get<double>() : otherwise;
  };
  double context = number(config, "max_position_embeddings", kNoLimit);
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const Json* rope = find_member(config, key);
    if (rope == nullptr || !rope->is_object() || rope->value("rope_type", rope->value("type", Json())) != "yarn")
      continue;
    context =
        std::max(context, number(*rope, "original_max_position_embeddings", context) * number(*rope, "factor", 1));
  }
  return static_cast<int64_t>(std::clamp(context, 2.0, kNoLimit));
}

}  // namespace

std::string ModelSource::model_type() const {
  const Json* type = find_member(config, "model_type");
  return type != nullptr && type->is_string() ? type->get<std::string>() : "";
}

Path ModelSource::file(std::string_view name) const {
  return !adapter.empty() && exists(adapter / name) ? adapter / name : base / name;
}

Path ModelSource::processor_folder() const {
  const bool is_in_adapter =
      !adapter.empty() && (exists(adapter / "preprocessor_config.json") || exists(adapter / "processor_config.json"));
  return is_in_adapter ? adapter : base;
}

ModelSource find_model(const ModelRequest& request, hub::Files files, const Commits& pinned) {
  if (exists(Path(request.model) / checkpoint::kManifestFile) && !exists(Path(request.model) / "config.json") &&
      !holds_adapter(request.model))
    return find_checkpoint(request, files);
  ModelSource source = named_source(request);
  source.base = folder_of_model(source, request.model, request.revision, files, pinned);
  if (holds_adapter(source.base)) {
    source.adapter = source.base;
    find_base_of_adapter(source, request, files, pinned);
  } else if (!request.base_model.empty()) {
    throw InputError("base_model is for adapters, and {} has no adapter_config.json", source.base);
  }
  if (source.commits.contains(source.base_name)) source.base_revision = source.commits.at(source.base_name);
  if (std::filesystem::is_directory(source.base_name) || !source.gguf.empty()) {
    source.base_name = std::filesystem::absolute(source.base_name).lexically_normal();
  }
  source.config = read_python_json_object(source.base / "config.json");
  if (const auto rows = source.adapter.empty() ? std::nullopt : vocabulary_of_adapter(source.adapter))
    text_section(source.config)["vocab_size"] = *rows;
  apply_changes(source, request);
  return source;
}

std::optional<ModelSource> recipe_model(const ModelRequest& request) {
  const std::optional<std::string_view> config = config::builtin_model_config(request.model);
  if (!request.is_from_recipe || !config || !request.revision.empty() || exists(request.model)) return std::nullopt;
  ModelSource source = named_source(request);
  source.base = request.model;
  source.config = Json::parse(*config);
  apply_changes(source, request);
  return source;
}

text::TextFormat text_format_of(const ModelSource& source, std::time_t now) {
  return load_format(source, now, text::TemplateUse::requests);
}

std::optional<text::TextFormat> find_text_format(const ModelSource& source, std::time_t now) {
  if (!exists(source.file("tokenizer.json")) && !source.text.needs_tokenizer()) return std::nullopt;
  return load_format(source, now, text::TemplateUse::rows);
}

std::map<std::string, std::string> exported_templates(const ModelSource& source,
                                                      const std::optional<text::PromptDefaults>& trained) {
  text::TextOverrides changes = source.text;
  if (trained) changes.trained = trained;
  return text::chat_template_files(source.tokenizer_folder(), changes);
}

data::ModelLimits limits_of(const ModelSource& source) {
  const Json config = text_config_of(source);
  const Json* vocab_size = find_member(config, "vocab_size");
  if (vocab_size == nullptr || !vocab_size->is_number() || *vocab_size < 1) {
    throw InputError("{}: vocab_size must be a whole number", source.base / "config.json");
  }
  return {.context_length = max_context_length(config),
          .vocab_size = vocab_size->get<int64_t>(),
          .length_limit = length_limit_of(overridden(source.config, source.overrides))};
}

}  // namespace braid::model
