#include "text/tokenizer_file.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/utf8.h"

namespace braid::text {
namespace {

using tokenizer::AddedToken;
using tokenizer::Part;

// For these model types, transformers ignores a tokenizer_class of LlamaTokenizer.
constexpr std::array<std::string_view, 4> kNeverLlamaTokenizer{"mistral", "mixtral", "phi3", "qwen2"};

nlohmann::json object_if_present(const Path& path) {
  if (!std::filesystem::exists(path)) return nlohmann::json::object();
  nlohmann::json value = parse_tokenizer_json(path);
  if (!value.is_object()) throw InputError("{}: expected an object, found {}", path, value.type_name());
  return value;
}

nlohmann::json entry_of(const AddedToken& token) {
  return {{"content", token.content},         {"special", token.special}, {"normalized", token.normalized},
          {"single_word", token.single_word}, {"lstrip", token.lstrip},   {"rstrip", token.rstrip}};
}

// The special tokens that a config names, either by role (such as eos_token) or in a list of additional ones.
struct SpecialNames {
  std::vector<std::string> by_role;
  std::vector<std::string> listed;

  void read(const nlohmann::json& config) {
    const auto add_to = [](std::vector<std::string>& names, const nlohmann::json& token) {
      const nlohmann::json& text = token.is_object() && token.contains("content") ? token["content"] : token;
      if (text.is_string()) names.push_back(text.get<std::string>());
    };
    for (const auto& [key, value] : config.items()) {
      if (key.ends_with("_token")) add_to(by_role, value);
      if ((key != "additional_special_tokens" && key != "extra_special_tokens") || !value.is_structured()) continue;
      for (const nlohmann::json& token : value) add_to(listed, token);
    }
  }
};

// Tokens keyed by the ids that the files give them. Those ids only decide the order.
using DeclaredTokens = std::map<int32_t, nlohmann::json>;

DeclaredTokens tokens_of_decoder(const Part& decoder) {
  if (!decoder.json().is_object()) decoder.refuse("expected an object of ids and their tokens");
  DeclaredTokens tokens;
  for (const auto& [key, value] : decoder.json().items()) {
    int32_t id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) decoder.refuse(fmt::format("{:?} is not an id", key));
    tokens[id] = entry_of(AddedToken(decoder[key]));
  }
  return tokens;
}

DeclaredTokens tokens_of_legacy_file(const Path& path, const SpecialNames& names) {
  const nlohmann::json ids = object_if_present(path);
  const Part file(ids, path.native());
  DeclaredTokens tokens;
  for (const auto& [content, id] : ids.items()) {
    const bool special = std::ranges::count(names.by_role, content) + std::ranges::count(names.listed, content) > 0;
    tokens[file[content].index()] = {{"content", content}, {"special", special}};
  }
  return tokens;
}

void add_declared_tokens(nlohmann::json& json, const Part& config, const Path& folder) {
  const Path path = folder / "tokenizer.json";
  const Part file(json, path.native());
  std::vector<nlohmann::json> entries;
  std::map<std::string, size_t> index_by_content;
  const auto add = [&](nlohmann::json entry, bool replaces) {
    const auto [slot, is_new] = index_by_content.try_emplace(entry["content"].get<std::string>(), entries.size());
    if (is_new) {
      entries.push_back(std::move(entry));
    } else if (replaces) {
      entries[slot->second] = std::move(entry);
    }
  };
  if (const std::optional<Part> own = file.find("added_tokens")) {
    for (const Part& token : own->items()) add(entry_of(AddedToken(token)), true);
  }

  SpecialNames names;
  names.read(config.json());
  // transformers reads the two legacy files only if there is no added_tokens_decoder.
  if (const std::optional<Part> decoder = config.find("added_tokens_decoder")) {
    for (const auto& [id, entry] : tokens_of_decoder(*decoder)) add(entry, true);
  } else {
    names.read(object_if_present(folder / "special_tokens_map.json"));
    for (const auto& [id, entry] : tokens_of_legacy_file(folder / "added_tokens.json", names)) add(entry, false);
  }
  // A token that is named only by its role has no embedding row unless it is in the vocabulary.
  const Part vocabulary = file["model"]["vocab"];
  for (const std::string& name : names.by_role) {
    if (vocabulary.json().contains(name)) add({{"content", name}, {"special", true}}, false);
  }
  for (const std::string& name : names.listed) add({{"content", name}, {"special", true}}, false);
  json["added_tokens"] = std::move(entries);
}

bool is_loaded_as_llama(const Part& file, const Part& config, std::string_view model_type) {
  const std::optional<Part> name = config.find("tokenizer_class");
  if (!name || (name->text() != "LlamaTokenizer" && name->text() != "LlamaTokenizerFast")) return false;
  // DeepSeek's byte-level tokenizers also declare that class; byte_fallback tells them apart.
  return std::ranges::count(kNeverLlamaTokenizer, model_type) == 0 && file["model"].flag("byte_fallback", false);
}

void use_llama_pipeline(nlohmann::json& json, const Part& config) {
  const bool adds_space = config.flag("add_prefix_space", true);
  const char* prepend_scheme = config.flag("legacy", false) ? "always" : "first";
  json["normalizer"] = nullptr;
  json["pre_tokenizer"] = {{"type", "Metaspace"},
                           {"replacement", "▁"},
                           {"prepend_scheme", adds_space ? prepend_scheme : "never"},
                           {"split", false}};
  nlohmann::json steps = nlohmann::json::parse(
      R"([{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}])");
  if (adds_space) steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1U}, {"stop", 0U}});
  json["decoder"] = {{"type", "Sequence"}, {"decoders", std::move(steps)}};
}

}  // namespace

// nlohmann::json parses and frees without recursion, and nothing copies or prints the file's values, so any nesting
// depth is safe.
nlohmann::json parse_tokenizer_json(const Path& path) {
  try {
    return nlohmann::json::parse(read_file(path));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    throw InputError("{}: not valid JSON: {}", path,
                     tokenizer::replace_invalid(message.substr(message.find(' ') + 1, 240)));
  }
}

nlohmann::json tokenizer_json_of(const Path& folder, std::string_view model_type) {
  const Path path = folder / "tokenizer.json";
  const Path config_path = folder / "tokenizer_config.json";
  nlohmann::json json = parse_tokenizer_json(path);
  const nlohmann::json settings = object_if_present(config_path);
  const Part config(settings, config_path.native());
  add_declared_tokens(json, config, folder);
  if (is_loaded_as_llama(Part(json, path.native()), config, model_type)) use_llama_pipeline(json, config);
  return json;
}

void add_special_tokens(nlohmann::json& tokenizer, const std::map<std::string, int32_t>& tokens) {
  std::map<int32_t, std::string> by_id;
  for (const auto& [text, id] : tokens) by_id[id] = text;
  for (const auto& [id, text] : by_id) {
    tokenizer["added_tokens"].push_back({{"id", id},
                                         {"content", text},
                                         {"single_word", false},
                                         {"lstrip", false},
                                         {"rstrip", false},
                                         {"normalized", false},
                                         {"special", true}});
  }
}

}  // namespace braid::text
