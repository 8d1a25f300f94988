#include "model/gguf/file/hf_files.h"

#include "base/hash.h"
#include "base/home.h"
#include "model/gguf/file/hf_config.h"
#include "model/gguf/file/hf_tokenizer.h"
#include "model/gguf/file/token_rules.h"

namespace braid::gguf {
namespace {

Json tokenizer_config(model::ConfigReader& keys, const std::vector<std::string>& tokens) {
  Json config{{"tokenizer_class", "PreTrainedTokenizerFast"}};
  for (const auto& [name, field] : {std::pair("bos", "bos_token"), std::pair("eos", "eos_token"),
                                    std::pair("unknown", "unk_token"), std::pair("padding", "pad_token")}) {
    if (const std::optional<int64_t> id = special_token_id(keys, name)) config[field] = tokens[*id];
  }
  return config;
}

Json generation_config(model::ConfigReader& keys, const std::vector<std::string>& tokens) {
  const std::vector<int64_t> listed = keys.counts("tokenizer.ggml.eos_token_ids", 0);
  std::set<int64_t> stops(listed.begin(), listed.end());
  for (const char* name : {"eos", "eot", "eom"}) {
    if (const std::optional<int64_t> id = special_token_id(keys, name)) stops.insert(*id);
  }
  for (int64_t id = 0; id < std::ssize(tokens); ++id) {
    if (std::ranges::count(kStopsByName, tokens[id]) > 0) stops.insert(id);
  }
  Json config{{"eos_token_id", stops}};
  for (const auto& [name, field] :
       {std::pair("temp", "temperature"), std::pair("top_k", "top_k"), std::pair("top_p", "top_p"),
        std::pair("min_p", "min_p"), std::pair("penalty_repeat", "repetition_penalty")}) {
    if (const Json* value = keys.find(fmt::format("general.sampling.{}", name))) config[field] = *value;
  }
  // transformers spells greedy decoding so, and refuses a temperature of 0.
  if (config.size() > 1) config["do_sample"] = config.value("temperature", Json()) != 0;
  if (!config.value("do_sample", true)) config.erase("temperature");
  return config;
}

}  // namespace

std::map<std::string, std::string> hf_files(const File& file) {
  const Header header = read_header(file);
  model::ConfigReader keys(header.metadata, file.path());
  const Json config = hf_config(file, header);
  const nlohmann::json tokenizer = hf_tokenizer(keys);
  const std::vector<std::string> tokens = keys.texts("tokenizer.ggml.tokens");
  if (std::ssize(tokens) != config["vocab_size"])
    throw InputError("{} has {} tokens, and token_embd.weight has {} rows", file.path(), tokens.size(),
                     excerpt(config["vocab_size"]));
  std::map<std::string, std::string> files;
  for (const auto& [key, name] :
       {std::pair("tokenizer.chat_template", "chat_template.jinja"),
        std::pair("tokenizer.chat_template.tool_use", "additional_chat_templates/tool_use.jinja")}) {
    if (keys.find(key) != nullptr) files[name] = keys.text(key);
  }
  try {
    files["config.json"] = config.dump(2);
    files["tokenizer.json"] = tokenizer.dump();
    files["tokenizer_config.json"] = tokenizer_config(keys, tokens).dump(2);
    files["generation_config.json"] = generation_config(keys, tokens).dump(2);
  } catch (const Json::type_error&) {
    throw InputError("{} is damaged: its vocabulary is not valid UTF-8", file.path());
  }
  return files;
}

Path folder_of_hf_files(const Path& path) {
  const std::map<std::string, std::string> files = hf_files(File(path, File::Mode::read));
  Hash hash;
  for (const auto& [name, text] : files) hash.add(name).add(text);
  Path folder = braid_home() / "gguf" / hash.hex() / path.filename();
  make_output_dir(folder);
  // The ranks of a run all come here at once.
  File lock(folder.parent_path() / ".lock", File::Mode::append);
  lock.lock(true);
  for (const auto& [name, text] : files) {
    if (exists(folder / name) && read_file(folder / name) == text) continue;
    make_output_dir((folder / name).parent_path());
    write_file_atomically(folder / name, text);
  }
  return folder;
}

}  // namespace braid::gguf
