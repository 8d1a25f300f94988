#include "model/gguf/file/hf_tokenizer.h"

#include <unordered_map>

#include "base/json.h"
#include "model/gguf/file/token_rules.h"

namespace braid::gguf {
namespace {

using Unordered = nlohmann::json;

const std::string kTokensKey = "tokenizer.ggml.tokens";
constexpr size_t kLongestMergedToken = 256;

// llama.cpp's other names for the splittings.
const std::map<std::string, std::string> kSameSplitting{
    {"llama3", "llama-bpe"}, {"llama-v3", "llama-bpe"},     {"lfm2", "llama-bpe"}, {"falcon3", "llama-bpe"},
    {"olmo", "gpt-2"},       {"deepseek-r1-qwen", "qwen2"}, {"smaug-bpe", "dbrx"}, {"refact", "smollm"}};

KnownSplitting splitting_of(model::ConfigReader& keys) {
  std::string name = keys.text("tokenizer.ggml.pre");
  if (kSameSplitting.contains(name)) name = kSameSplitting.at(name);
  for (const KnownSplitting& known : known_splittings()) {
    if (known.name == name) return known;
  }
  keys.refuse("tokenizer.ggml.pre", "that way of splitting text is not implemented");
}

void add_byte_level_steps(Unordered& tokenizer, model::ConfigReader& keys, const KnownSplitting& splitting) {
  Unordered steps = Unordered::array();
  for (const std::string& pattern : splitting.patterns)
    steps.push_back(
        {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}, {"invert", false}});
  const Unordered bytes{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}};
  steps.push_back(bytes);
  tokenizer["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
  tokenizer["decoder"] = bytes;
  tokenizer["model"]["ignore_merges"] = splitting.ignores_merges;
  tokenizer["model"]["merges"] = keys.texts("tokenizer.ggml.merges");
}

// llama.cpp joins any two neighbours that make a token, and starts with the highest score.
Unordered merges_by_score(model::ConfigReader& keys, const std::vector<std::string>& tokens,
                          const std::vector<int64_t>& types) {
  const Json* scores = keys.find("tokenizer.ggml.scores");
  if (scores == nullptr || !scores->is_array() || scores->size() < tokens.size() ||
      !std::all_of(scores->begin(), scores->end(), std::mem_fn(&Json::is_number)))
    keys.refuse("tokenizer.ggml.scores", "it must have a number for each token");
  std::unordered_map<std::string_view, size_t> ids;
  std::vector<size_t> order;
  for (size_t id = 0; id < tokens.size(); ++id) {
    ids[tokens[id]] = id;
    if (types[id] == kNormal && tokens[id].size() <= kLongestMergedToken) order.push_back(id);
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t id) { return (*scores)[id].get<double>(); });
  Unordered merges = Unordered::array();
  for (const size_t id : order) {
    const std::string_view token = tokens[id];
    for (size_t cut = 1; cut < token.size(); ++cut) {
      if (ids.contains(token.substr(0, cut)) && ids.contains(token.substr(cut)))
        merges.push_back(Unordered::array({token.substr(0, cut), token.substr(cut)}));
    }
  }
  return merges;
}

void add_sentencepiece_steps(Unordered& tokenizer, bool prepends_space) {
  const auto replace = [](std::string_view from, std::string_view to) {
    return Unordered{{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
  };
  Unordered normalizers = Unordered::array({replace(" ", kSpaceMark)});
  Unordered decoders = Unordered::array({replace(kSpaceMark, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
  if (prepends_space) {
    normalizers.insert(normalizers.begin(), Unordered{{"type", "Prepend"}, {"prepend", kSpaceMark}});
    decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  tokenizer["normalizer"] = {{"type", "Sequence"}, {"normalizers", normalizers}};
  tokenizer["decoder"] = {{"type", "Sequence"}, {"decoders", decoders}};
  tokenizer["model"]["byte_fallback"] = true;
}

bool is_named_phi3(model::ConfigReader& keys) {
  std::string name = keys.text("general.name", "");
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name.find("phi-3") != std::string::npos || name.find("phi3") != std::string::npos;
}

void add_tokens(Unordered& tokenizer, model::ConfigReader& keys, const std::vector<std::string>& tokens,
                const std::vector<int64_t>& types) {
  const bool strips = is_named_phi3(keys);
  Unordered& vocabulary = tokenizer["model"]["vocab"];
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (!vocabulary.emplace(tokens[id], id).second)
      keys.refuse(kTokensKey, fmt::format("it has {} twice", excerpt(tokens[id])));
    if (!is_added_token(types[id])) continue;
    tokenizer["added_tokens"].push_back(
        {{"id", id},
         {"content", tokens[id]},
         {"single_word", false},
         {"lstrip", false},
         {"rstrip", strips && std::ranges::count(kNeverStrippedByPhi3, tokens[id]) == 0},
         {"normalized", false},
         {"special", types[id] != kUserDefined}});
  }
}

Unordered bos_processor(const std::string& token, int64_t id) {
  const Unordered bos{{"SpecialToken", {{"id", token}, {"type_id", 0}}}};
  const auto sequence = [](const char* name) { return Unordered{{"Sequence", {{"id", name}, {"type_id", 0}}}}; };
  return {{"type", "TemplateProcessing"},
          {"single", Unordered::array({bos, sequence("A")})},
          {"pair", Unordered::array({bos, sequence("A"), bos, sequence("B")})},
          {"special_tokens",
           {{token, {{"id", token}, {"ids", Unordered::array({id})}, {"tokens", Unordered::array({token})}}}}}};
}

}  // namespace

std::optional<int64_t> special_token_id(model::ConfigReader& keys, std::string_view name) {
  const std::string key = fmt::format("tokenizer.ggml.{}_token_id", name);
  if (keys.find(key) == nullptr) return std::nullopt;
  const int64_t id = keys.count(key, {}, 0);
  const Json* tokens = keys.find(kTokensKey);
  if (tokens == nullptr || id >= std::ssize(*tokens)) keys.refuse(key, "there is no such token");
  return id;
}

nlohmann::json hf_tokenizer(model::ConfigReader& keys) {
  const std::string kind = keys.text("tokenizer.ggml.model");
  if (kind != "gpt2" && kind != "llama") keys.refuse("tokenizer.ggml.model", "only gpt2 and llama are implemented");
  const std::vector<std::string> all_tokens = keys.texts(kTokensKey);
  const std::vector<int64_t> types = keys.counts("tokenizer.ggml.token_type", 0);
  if (all_tokens.empty()) keys.refuse(kTokensKey, "it must list the tokens");
  if (types.size() != all_tokens.size())
    keys.refuse("tokenizer.ggml.token_type", "it must have one entry for each token");
  // The last tokens may only fill the embedding's spare rows.
  std::vector<std::string> tokens = all_tokens;
  while (tokens.size() > 1 && types[tokens.size() - 1] == kUnused) tokens.pop_back();

  Unordered tokenizer{{"version", "1.0"}, {"added_tokens", Unordered::array()}, {"model", {{"type", "BPE"}}}};
  add_tokens(tokenizer, keys, tokens, types);
  bool adds_bos = true;
  if (kind == "gpt2") {
    const KnownSplitting splitting = splitting_of(keys);
    add_byte_level_steps(tokenizer, keys, splitting);
    // Llama 3's and Tekken's tokenizers are also the ones that add it by default.
    adds_bos = splitting.ignores_merges;
  } else {
    add_sentencepiece_steps(tokenizer, keys.flag("tokenizer.ggml.add_space_prefix", true));
    tokenizer["model"]["merges"] = merges_by_score(keys, tokens, types);
  }
  const std::optional<int64_t> bos = special_token_id(keys, "bos");
  if (bos && keys.flag("tokenizer.ggml.add_bos_token", adds_bos))
    tokenizer["post_processor"] = bos_processor(all_tokens[*bos], *bos);
  return tokenizer;
}

}  // namespace braid::gguf
