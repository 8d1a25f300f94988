#include "text/text_format.h"

#include <regex>

#include <fmt/chrono.h>

#include "core/error.h"
#include "core/hash.h"
#include "core/json.h"

namespace braid {
namespace {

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
  std::string tool_use;
};

// One template, or a list of named ones.
TemplateSources templates_in_config(const Json& config, const Path& path) {
  TemplateSources sources{fmt::format("the chat_template in {}", path)};
  const Json* field = find_member(config, "chat_template");
  if (!field) return sources;
  if (field->is_string()) sources.standard = field->get<std::string>();
  for (const Json& named : field->is_array() ? *field : Json::array()) {
    const Json* name = find_member(named, "name");
    const Json* source = find_member(named, "template");
    if (!name || !source || !source->is_string()) {
      throw InputError("{}: expected a name and a template, found {}", sources.origin, excerpt(named));
    }
    if (*name == "default") sources.standard = source->get<std::string>();
    if (*name == "tool_use") sources.tool_use = source->get<std::string>();
  }
  if (!sources.standard) {
    throw InputError("{}: expected a string, or a list with a template named \"default\"", sources.origin);
  }
  return sources;
}

TemplateSources find_templates(const Path& folder, const Json& config, const Path& template_file) {
  if (!template_file.empty()) return {template_file.string(), read_chat_template(template_file)};
  const Path standard = folder / "chat_template.jinja";
  const Path tool_use = folder / "additional_chat_templates" / "tool_use.jinja";
  if (!std::filesystem::exists(standard)) return templates_in_config(config, folder / "tokenizer_config.json");
  return {standard.string(), read_file(standard), std::filesystem::exists(tool_use) ? read_file(tool_use) : ""};
}

void check_variables(const Json& variables, std::string_view templates) {
  for (const auto& [name, value] : variables.items()) {
    if (name == "messages" || name == "tools" || name == "add_generation_prompt")
      throw InputError("chat_template_kwargs: {} comes from each row, and cannot be set", name);
    if (name.empty() || templates.find(name) == std::string_view::npos)
      throw InputError("chat_template_kwargs: {} has no effect, since {}", name,
                       templates.empty() ? "the model has no chat template" : "the chat template never reads it");
  }
}

// As much of the time as the templates may show. Most that show any show the date.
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
  if (name == "chatml") {
    return "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
           "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
  }
  return "{{ bos_token }}{% for turn in messages %}<|start_header_id|>{{ turn.role }}<|end_header_id|>\n\n"
         "{{ turn.content | trim }}<|eot_id|>{% endfor %}"
         "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}";
}

TextFormat load_text_format(const Path& folder, const TextChanges& changes, std::time_t now) {
  const auto& [template_file, variables, own_tokens] = changes;
  if (!std::filesystem::exists(folder / "tokenizer.json")) {
    throw InputError("{} has no tokenizer.json; transformers' save_pretrained writes one from older tokenizer files",
                     folder);
  }
  const Json config = read_if_present(folder / "tokenizer_config.json");
  Json tokens = special_tokens(folder, config);
  TextFormat format{Tokenizer(folder / "tokenizer.json")};
  for (const auto& [name, token] : own_tokens.items()) {
    if (name != "bos_token" && name != "eos_token")
      throw InputError("special_tokens: takes bos_token and eos_token, not {}", name);
    if (!token.is_string() || !format.tokenizer.id_of(token.get<std::string>()))
      throw InputError("special_tokens: {} is {}, which is not in the vocabulary, and Braid adds no tokens", name,
                       excerpt(token));
    tokens[name] = token;
  }
  format.bos_id = special_id(format.tokenizer, tokens, "bos_token", folder);
  format.eos_id = special_id(format.tokenizer, tokens, "eos_token", folder);
  auto [origin, standard, tool_use] = find_templates(folder, config, template_file);
  const std::string templates = standard.value_or("") + tool_use;
  check_variables(variables, templates);
  const File tokenizer(folder / "tokenizer.json", File::Mode::read);
  const Json rest{tokens, variables, standard ? Json(standard->size()) : Json(), time_seen_by(templates, now)};
  format.fingerprint = Hash().add(tokenizer, 0, tokenizer.size()).add(to_line(rest)).add(templates).hex();
  tokens.update(variables);
  if (standard) format.chat_template.emplace(std::move(*standard), std::move(origin), tokens, now, std::move(tool_use));
  return format;
}

}  // namespace braid
