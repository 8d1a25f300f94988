#include "text/text_format.h"

#include <regex>

#include <fmt/chrono.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "text/tokenizer_file.h"

namespace braid::text {
namespace {

// Tools are listed in the system turn, and called in the tags that Hermes and Qwen use.
constexpr std::string_view kChatMl =
    "{% if tools %}<|im_start|>system\n"
    "{% if messages[0].role == 'system' %}{{ messages[0].content }}\n\n{% endif %}"
    "You can call these tools:\n<tools>\n{% for tool in tools %}{{ tool | tojson }}\n{% endfor %}</tools>\n"
    "To call one, write its name and arguments as JSON between <tool_call> and </tool_call>.<|im_end|>\n{% endif %}"
    "{% for turn in messages %}{% if not (tools and loop.first and turn.role == 'system') %}"
    "<|im_start|>{{ turn.role }}\n{{ turn.content }}"
    "{% for call in turn.tool_calls or [] %}{{ '\\n' if turn.content or not loop.first }}<tool_call>\n"
    "{\"name\": {{ call.function.name | tojson }}, \"arguments\": {{ call.function.arguments | tojson }}}\n"
    "</tool_call>{% endfor %}<|im_end|>\n{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

Json read_if_present(const Path& path) {
  return std::filesystem::exists(path) ? read_json_object(path) : Json::object();
}

// A token is written as a string, or as an AddedToken object. Flags such as add_bos_token are neither.
void add_token(Json& tokens, const std::string& name, const Json& token) {
  const Json* text = token.is_object() ? find_member(token, "content") : &token;
  if (text && text->is_string()) tokens[name] = *text;
  if (token.is_null()) tokens.erase(name);
}

void add_named_tokens(Json& tokens, const Json& settings) {
  for (const auto& [name, token] : settings.items()) {
    if (name.ends_with("_token")) add_token(tokens, name, token);
  }
  const Json* extra = find_member(settings, "extra_special_tokens");
  if (extra && extra->is_object()) {
    for (const auto& [name, token] : extra->items()) add_token(tokens, name, token);
  }
}

Json special_tokens(const Path& folder, const Json& config) {
  Json tokens = Json::object();
  add_named_tokens(tokens, config);
  // transformers reads this file only for folders from before added_tokens_decoder, and then prefers it.
  if (!config.contains("added_tokens_decoder")) {
    add_named_tokens(tokens, read_if_present(folder / "special_tokens_map.json"));
  }
  return tokens;
}

std::optional<int32_t> special_id(const Tokenizer& tokenizer, const Json& tokens, const char* name,
                                  const Path& folder) {
  const Json* token = find_member(tokens, name);
  if (!token) return std::nullopt;
  const std::optional<int32_t> id = tokenizer.id_of(token->get_ref<const std::string&>());
  if (!id) throw InputError("{}: the {} {} is not in tokenizer.json", folder, name, excerpt(*token));
  return id;
}

struct TemplateSources {
  std::string origin;
  std::optional<std::string> standard;
  std::map<std::string, std::string> named{};  // such as tool_use
  bool is_in_config = false;
  PromptDefaults defaults{};  // parsed from the wrapper around the standard template
};

// The config's chat_template is either one template or a list of named ones.
TemplateSources templates_in_config(const Json& config, const Path& path) {
  TemplateSources sources{.origin = fmt::format("the chat_template in {}", path), .is_in_config = true};
  const Json* field = find_member(config, "chat_template");
  if (!field) return sources;
  if (field->is_string()) sources.standard = field->get<std::string>();
  for (const Json& named : field->is_array() ? *field : Json::array()) {
    const Json* name = find_member(named, "name");
    const Json* source = find_member(named, "template");
    if (!name || !name->is_string() || !source || !source->is_string()) {
      throw InputError("{}: expected a name and a template, found {}", sources.origin, excerpt(named));
    }
    if (*name == "default") {
      sources.standard = source->get<std::string>();
    } else if (name->get_ref<const std::string&>().find('/') == std::string::npos) {
      sources.named[name->get<std::string>()] = source->get<std::string>();
    }
  }
  if (!sources.standard) {
    throw InputError("{}: expected a string, or a list with a template named \"default\"", sources.origin);
  }
  return sources;
}

// For a file called chat_template.jinja, also reads the named templates in the folder beside it.
TemplateSources templates_in_file(const Path& file) {
  TemplateSources sources{.origin = file.string(), .standard = read_chat_template(file)};
  const Path others = file.parent_path() / kNamedTemplatesFolder;
  if (file.filename() != "chat_template.jinja" || !std::filesystem::is_directory(others)) return sources;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(others)) {
    const Path& other = entry.path();
    if (other.extension() == ".jinja") sources.named[other.stem()] = read_file(other);
  }
  return sources;
}

// Returns the model's own templates, separated from the defaults that an export has wrapped around them.
TemplateSources find_templates(const Path& folder, const Json& config, const TextOverrides& changes) {
  if (const Path& other = changes.chat_template; std::filesystem::is_directory(other)) {
    TemplateSources sources =
        find_templates(other, read_if_present(other / "tokenizer_config.json"), {.trained = changes.trained});
    if (!sources.standard) throw InputError("chat_template: the model in {} has no chat template", other);
    sources.is_in_config = false;
    return sources;
  }
  const Path file = changes.chat_template.empty() ? folder / "chat_template.jinja" : changes.chat_template;
  TemplateSources sources = changes.chat_template.empty() && !std::filesystem::exists(file)
                                ? templates_in_config(config, folder / "tokenizer_config.json")
                                : templates_in_file(file);
  if (sources.standard) sources.defaults = extract_defaults(*sources.standard);
  if (sources.defaults.layout != "chat" && sources.standard == "") sources.standard.reset();
  for (auto& [name, source] : sources.named) extract_defaults(source);
  if (changes.trained) sources.defaults = *changes.trained;
  return sources;
}

void wrap_with_defaults(TemplateSources& sources, const PromptDefaults& defaults) {
  if (!sources.standard && defaults.layout == "chat") return;
  sources.standard = with_defaults(sources.standard.value_or(""), defaults);
  for (auto& [name, source] : sources.named) source = with_defaults(source, defaults);
}

PromptDefaults apply_overrides(PromptDefaults defaults, const TextOverrides& changes, const Tokenizer& tokenizer) {
  if (changes.prompt_format != "auto") {
    const bool is_plain = changes.prompt_format == "plain";
    defaults = {.system_prompt = defaults.system_prompt,
                .variables = defaults.variables,
                .plain_strings = is_plain,
                .layout = changes.prompt_format,
                .text_prefix = is_plain ? text_prefix_of(tokenizer) : ""};
  }
  if (changes.system_prompt) defaults.system_prompt = changes.system_prompt;
  if (changes.alpaca_prompt) defaults.alpaca_rows = true;
  defaults.variables.update(changes.variables);
  return defaults;
}

// Returns the part of the current time that the templates can print, for the fingerprint. Most templates that print any
// of it print only the date.
std::string time_seen_by(const std::string& templates, std::time_t now) {
  static const std::regex kTimeOfDay("%[-_0^#EO]?[HIMSTRXcklprsPzZ+]");
  if (templates.find("strftime_now") == std::string::npos) return "";
  std::tm local{};
  localtime_r(&now, &local);
  return std::regex_search(templates, kTimeOfDay) ? fmt::format("{:%F %T} {}", local, now)
                                                  : fmt::format("{:%F}", local);
}

}  // namespace

std::string read_chat_template(const Path& name) {
  if (std::filesystem::exists(name) || (name != "chatml" && name != "llama3")) return read_file(name);
  if (name == "chatml") return std::string(kChatMl);
  return "{{ bos_token }}{% for turn in messages %}<|start_header_id|>{{ turn.role }}<|end_header_id|>\n\n"
         "{{ turn.content | trim }}<|eot_id|>{% endfor %}"
         "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}";
}

TextFormat load_text_format(const Path& folder, const TextOverrides& changes, std::time_t now, TemplateUse use,
                            std::string_view model_type) {
  if (!std::filesystem::exists(folder / "tokenizer.json")) {
    throw InputError("{} has no tokenizer.json; transformers' save_pretrained writes one from older tokenizer files",
                     folder);
  }
  const Json config = read_if_present(folder / "tokenizer_config.json");
  Json tokens = special_tokens(folder, config);
  nlohmann::json pipeline = tokenizer_json_of(folder, model_type);
  add_special_tokens(pipeline, changes.added_tokens);
  TextFormat format{Tokenizer(pipeline, folder / "tokenizer.json")};
  // The fingerprint covers what the other files changed in the tokenizer here, and hashes tokenizer.json itself below.
  const std::string tokenizer_overrides =
      pipeline["added_tokens"].dump() +
      to_line({config.value("tokenizer_class", Json()), config.value("legacy", Json()),
               config.value("add_prefix_space", Json()), model_type});
  pipeline = nullptr;
  for (const auto& [name, token] : changes.special_tokens.items()) {
    if (name != "bos_token" && name != "eos_token")
      throw InputError("special_tokens: takes bos_token and eos_token, not {}", name);
    if (!token.is_string() || !format.tokenizer.id_of(token.get<std::string>()))
      throw InputError("special_tokens: {} is {}, which is not in the vocabulary; add it with --add-tokens", name,
                       excerpt(token));
    tokens[name] = token;
  }
  format.bos_id = special_id(format.tokenizer, tokens, "bos_token", folder);
  format.eos_id = special_id(format.tokenizer, tokens, "eos_token", folder);
  TemplateSources sources = find_templates(folder, config, changes);
  const auto tool_use = [&] { return sources.named.contains("tool_use") ? sources.named.at("tool_use") : ""; };
  const std::string templates = sources.standard.value_or("") + tool_use();
  check_variables(changes.variables, templates);
  format.stored_defaults = sources.defaults;
  format.defaults = apply_overrides(sources.defaults, changes, format.tokenizer);
  format.prompt_format = changes.prompt_format;
  const Json prompting = Json::array({format.defaults.to_json(), changes.prompt_format});
  std::optional<std::string>& standard = sources.standard;
  const File tokenizer(folder / "tokenizer.json", File::Mode::read);
  const Json rest{tokens, prompting, standard ? Json(standard->size()) : Json(), time_seen_by(templates, now)};
  format.fingerprint =
      Hash().add(tokenizer, 0, tokenizer.size()).add(to_line(rest)).add(templates).add(tokenizer_overrides).hex();
  tokens.update(format.defaults.variables);
  if (use == TemplateUse::requests) wrap_with_defaults(sources, format.defaults);
  if (standard) format.chat_template.emplace(std::move(*standard), std::move(sources.origin), tokens, now, tool_use());
  return format;
}

std::map<std::string, std::string> chat_template_files(const Path& folder, const TextOverrides& changes) {
  TemplateSources sources = find_templates(folder, read_if_present(folder / "tokenizer_config.json"), changes);
  if (sources.is_in_config && sources.defaults == PromptDefaults{}) return {};
  wrap_with_defaults(sources, sources.defaults);
  if (!sources.standard) return {};
  std::map<std::string, std::string> files{{"chat_template.jinja", *sources.standard}};
  for (const auto& [name, source] : sources.named)
    files[fmt::format("{}/{}.jinja", kNamedTemplatesFolder, name)] = source;
  return files;
}

std::string text_prefix_of(const Tokenizer& tokenizer) {
  std::string prefix = tokenizer.decode(tokenizer.prefix_ids(), false);
  std::vector<int32_t> expected = tokenizer.prefix_ids();
  std::ranges::copy(tokenizer.encode("Hello").ids, std::back_inserter(expected));
  // SentencePiece prepends a space to a text, but some of its tokenizers do not after a special token.
  if (tokenizer.encode(prefix + "Hello").ids != expected && tokenizer.encode(prefix + " Hello").ids == expected)
    prefix += ' ';
  return prefix;
}

}  // namespace braid::text
