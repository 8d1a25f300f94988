#include "model/gguf/text.h"

#include <array>

#include "base/json.h"
#include "base/log.h"
#include "model/gguf/chat_layout.h"
#include "model/gguf/vocabulary.h"
#include "text/tokenizer_file.h"

namespace braid::gguf {
namespace {

using text::tokenizer::Part;

// The tokenizer's EOS comes first, since that is what a chat template means by eos_token.
std::vector<int32_t> ordered_stop_ids(const model::Pretrained& pretrained, const text::TextFormat& text,
                                      const Vocabulary& vocabulary) {
  const std::set<int32_t> all = model::stop_ids(pretrained, &text);
  if (all.empty()) {
    throw InputError(
        "{} names no token that ends an answer, and llama.cpp would take an arbitrary one. Give one with "
        "--model-overrides '{{\"eos_token_id\": ID}}'",
        pretrained.source.base);
  }
  for (const int32_t id : all) {
    if (id >= 0 && id < pretrained.config.vocabulary) continue;
    throw InputError("{}: an eos_token_id of its configs is {}, and vocab_size is {}", pretrained.source.base, id,
                     pretrained.config.vocabulary);
  }
  std::vector<int32_t> ids(all.begin(), all.end());
  std::ranges::stable_sort(ids, {}, [&](int32_t id) {
    return id == text.eos_id ? -1 : std::ranges::count(kStopsByName, vocabulary.tokens[id]);
  });
  return ids;
}

void add_stop_tokens(TargetText& target, const std::vector<int32_t>& ids, const Vocabulary& vocabulary) {
  constexpr std::array<std::string_view, 3> kSlots{"eos", "eot", "eom"};
  target.metadata["tokenizer.ggml.eos_token_ids"] = ids;  // Ollama reads this list, and llama.cpp does not
  for (size_t i = 0; i < ids.size(); ++i) {
    const std::string& token = vocabulary.tokens[ids[i]];
    if (vocabulary.is_added(ids[i])) target.stops.push_back(token);
    if (i < kSlots.size()) {
      target.metadata[fmt::format("tokenizer.ggml.{}_token_id", kSlots[i])] = static_cast<uint32_t>(ids[i]);
    } else if (std::ranges::count(kStopsByName, token) == 0) {
      log::warn("llama.cpp takes only {} stop tokens from a file, so it will not stop at {}", kSlots.size(), token);
    }
  }
}

// Returns the token id that a chat begins with, or nothing if there is no chat template or it rejects a plain user
// message.
std::optional<int32_t> first_id_of_chat(const text::TextFormat& text) {
  if (!text.chat_template) return std::nullopt;
  const std::optional<std::string> prompt = try_chat(*text.chat_template, {"Hello"});
  const std::vector<int32_t> ids = text.tokenizer.encode(prompt.value_or("")).ids;
  return ids.empty() ? std::nullopt : std::optional(ids.front());
}

// llama.cpp adds a BOS to plain text and chats alike, unless the chat already has one. If the two need different
// settings, the setting for chats is used.
void add_bos_token(TargetText& target, const Part& file, const text::TextFormat& text, const Vocabulary& vocabulary,
                   int32_t eos_id) {
  const std::vector<int32_t>& prefix = text.tokenizer.prefix_ids();
  // If the file named no BOS, llama.cpp would use an ordinary token.
  const int32_t bos_id = text.bos_id.value_or(prefix.empty() ? eos_id : prefix.front());
  if (bos_id >= std::ssize(vocabulary.tokens) || (!prefix.empty() && prefix != std::vector{bos_id}))
    file["post_processor"].refuse("llama.cpp can put only the bos_token before a text");
  const bool adds = !prefix.empty() && first_id_of_chat(text).value_or(bos_id) == bos_id;
  if (adds) target.added_bos = vocabulary.tokens[bos_id];
  if (!adds && !prefix.empty()) {
    log::note("Chats do not begin with {0}, so llama.cpp will not add it. Begin a plain prompt with {0} yourself.",
              vocabulary.tokens[bos_id]);
  }
  if (!text.bos_id && text.chat_template && text.chat_template->source().find("bos_token") != std::string::npos) {
    log::warn("the chat template uses bos_token, which the tokenizer lacks; llama.cpp will take it to be {}",
              vocabulary.tokens[bos_id]);
  }
  target.metadata["tokenizer.ggml.bos_token_id"] = static_cast<uint32_t>(bos_id);
  target.metadata["tokenizer.ggml.add_bos_token"] = adds;
  // A prompt that ends in EOS cannot be continued.
  target.metadata["tokenizer.ggml.add_eos_token"] = false;
}

// llama.cpp puts a space before every stretch of text between added tokens, or before none. If plain text and chats
// need different settings, the setting for chats is used.
bool adds_space_prefix(const TokenizerKind& kind, const text::TextFormat& text) {
  using Prepend = text::tokenizer::Metaspace::Prepend;
  if (kind.prepends_space || kind.metaspace.value_or(Prepend::never) == Prepend::never) return kind.prepends_space;
  const std::optional<int32_t> first_id = first_id_of_chat(text);
  if (kind.metaspace == Prepend::first && first_id && text.tokenizer.is_added(*first_id)) {
    log::warn("so that chats get the same ids, llama.cpp will put no space before a plain prompt; begin it with one");
    return false;
  }
  log::warn("llama.cpp will put one space too many before text that {}",
            kind.metaspace == Prepend::first ? "begins with a space or follows an added token" : "begins with a space");
  return true;
}

// GGUF cannot store an added token's strip rules, but llama.cpp applies Phi-3's if the model's name mentions Phi-3.
bool strips_as_phi3(const std::vector<Part>& added, const text::Tokenizer& tokenizer) {
  const auto is_known = [&](std::string_view token) { return tokenizer.id_of(token).has_value(); };
  const auto agrees = [](const Part& token) {
    return token.flag("rstrip", false) || std::ranges::count(kNeverStrippedByPhi3, token["content"].text()) > 0;
  };
  return is_known("</s>") && std::ranges::all_of(kNeverStrippedByPhi3, is_known) && std::ranges::all_of(added, agrees);
}

void add_rules_of_added_tokens(TargetText& target, const Part& file, const TokenizerKind& kind,
                               const text::Tokenizer& tokenizer) {
  const std::optional<Part> list = file.find("added_tokens");
  const std::vector<Part> added = list ? list->items() : std::vector<Part>();
  const bool as_phi3 = !added.empty() && strips_as_phi3(added, tokenizer);
  target.metadata["general.name"] = std::string(as_phi3 ? "Braid export with Phi-3 tokens" : "Braid export");
  std::vector<std::string> differing;
  for (const Part& token : added) {
    const std::string content = token["content"].text();
    const bool stripped = as_phi3 && std::ranges::count(kNeverStrippedByPhi3, content) == 0;
    if (token.flag("rstrip", false) != stripped || token.flag("lstrip", false) || token.flag("single_word", false) ||
        (kind.prepends_space && token.flag("normalized", !token.flag("special", false))))
      differing.push_back(content);
  }
  if (differing.empty()) return;
  log::warn(
      "GGUF cannot hold the lstrip, rstrip, single_word or normalized rule of {} added tokens, such as {}, so "
      "the ids around them can differ",
      differing.size(), differing.front());
}

void add_vocabulary(Metadata& metadata, Vocabulary vocabulary, const TokenizerKind& kind,
                    const text::TextFormat& text) {
  metadata["tokenizer.ggml.model"] = std::string(kind.is_byte_level() ? "gpt2" : "llama");
  if (kind.is_byte_level()) {
    metadata["tokenizer.ggml.pre"] = kind.splitting;
    metadata["tokenizer.ggml.merges"] = std::move(vocabulary.merges);
  } else {
    metadata["tokenizer.ggml.scores"] = std::move(vocabulary.scores);
    metadata["tokenizer.ggml.add_space_prefix"] = adds_space_prefix(kind, text);
  }
  if (const auto unknown = std::ranges::find(vocabulary.types, kUnknown); unknown != vocabulary.types.end())
    metadata["tokenizer.ggml.unknown_token_id"] = static_cast<uint32_t>(unknown - vocabulary.types.begin());
  metadata["tokenizer.ggml.tokens"] = std::move(vocabulary.tokens);
  metadata["tokenizer.ggml.token_type"] = std::move(vocabulary.types);
}

// llama.cpp turns thinking on unless it is told not to, and some templates leave it off when the variable is unset.
bool thinks_only_when_asked(const text::ChatTemplate& chat) {
  if (chat.source().find("enable_thinking") == std::string::npos) return false;
  const auto prompt_with = [&](bool thinking) {
    return try_chat(chat.with_variables({{"enable_thinking", thinking}}), {"Hello"});
  };
  const std::optional<std::string> as_trained = try_chat(chat, {"Hello"});
  return as_trained == prompt_with(false) && as_trained != prompt_with(true);
}

std::string for_llama_cpp(const text::ChatTemplate& chat, std::string source) {
  text::PromptDefaults defaults = text::extract_defaults(source);
  if (thinks_only_when_asked(chat)) defaults.variables["enable_thinking"] = false;
  return text::with_defaults(source, defaults, text::TemplateReader::llama_cpp);
}

void add_chat_template(Metadata& metadata, const text::ChatTemplate& chat) {
  metadata["tokenizer.chat_template"] = for_llama_cpp(chat, chat.source());
  if (chat.tool_use_source().empty()) return;
  metadata["tokenizer.chat_templates"] = std::vector<std::string>{"tool_use"};
  metadata["tokenizer.chat_template.tool_use"] = for_llama_cpp(chat, chat.tool_use_source());
}

}  // namespace

TargetText target_text(const model::Pretrained& pretrained, const text::TextFormat& text) {
  const Path path = pretrained.source.file("tokenizer.json");
  nlohmann::json json = text::tokenizer_json_of(path.parent_path(), pretrained.source.model_type());
  text::add_special_tokens(json, pretrained.source.text.added_tokens);
  const Part file(json, path.native());
  const TokenizerKind kind = tokenizer_kind(file);
  Vocabulary vocabulary = read_vocabulary(file, text.tokenizer, kind, pretrained.config.vocabulary);
  const std::vector<int32_t> stops = ordered_stop_ids(pretrained, text, vocabulary);

  TargetText target;
  add_stop_tokens(target, stops, vocabulary);
  add_bos_token(target, file, text, vocabulary, stops.front());
  add_rules_of_added_tokens(target, file, kind, text.tokenizer);
  add_vocabulary(target.metadata, std::move(vocabulary), kind, text);
  if (text.chat_template) add_chat_template(target.metadata, *text.chat_template);
  return target;
}

}  // namespace braid::gguf
