#include "text/tokenizer.h"

#include <algorithm>
#include <unordered_map>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/windows.h"
#include "text/tokenizer_file.h"

namespace braid::text {

using namespace tokenizer;

struct Tokenizer::Pipeline {
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Bpe bpe;
  PostProcessor post_processor;
  Decoder decoder;

  AddedTokenFinder raw_finder;
  AddedTokenFinder normalized_finder;
  std::unordered_map<std::string, int32_t> added_ids;
  std::unordered_map<int32_t, AddedToken> added;
  int32_t id_limit = bpe.vocabulary().id_limit();

  explicit Pipeline(const Part& file)
      : normalizer(file.find("normalizer")),
        pre_tokenizer(file.find("pre_tokenizer")),
        bpe(file["model"]),
        post_processor(file.find("post_processor")),
        decoder(file.find("decoder")) {
    if (const std::optional<Part> tokens = file.find("added_tokens")) read_added_tokens(*tokens);
  }

  // The `tokenizers` library numbers new tokens in order and ignores the ids in the file. Models are trained on its
  // ids, so this does the same.
  void read_added_tokens(const Part& tokens) {
    int32_t next_id = bpe.vocabulary().count();
    for (const Part& item : tokens.items()) {
      AddedToken token(item);
      if (token.content.empty()) continue;
      const std::optional<int32_t> known = id_of(token.content);
      token.id = known.value_or(next_id);
      if (!known) ++next_id;
      id_limit = std::max(id_limit, token.id + 1);
      added_ids[token.content] = token.id;
      if (token.normalized) token.content = normalizer.normalize(token.content, {0, token.content.size()}).text();
      AddedTokenFinder& finder = token.normalized ? normalized_finder : raw_finder;
      finder.add(token);
      added.insert_or_assign(token.id, token);
    }
  }

  std::optional<int32_t> id_of(std::string_view token) const {
    const auto found = added_ids.find(std::string(token));
    return found == added_ids.end() ? bpe.vocabulary().id_of(token) : found->second;
  }

  std::string_view token_of(int32_t id) const {
    const auto found = added.find(id);
    return found == added.end() ? bpe.vocabulary().token_of(id) : found->second.content;
  }

  void encode_normalized(const AlignedText& text, bool continues, Encoding& encoding) const {
    for (const auto& [range, id] : normalized_finder.split(text.text())) {
      if (id) {
        encoding.ids.push_back(*id);
        encoding.ranges.push_back(text.origin(range));
      } else {
        bpe.encode(pre_tokenizer.split(text, range, continues && range.begin == 0), encoding);
      }
    }
  }
};

Tokenizer::Tokenizer(const Path& tokenizer_json) : Tokenizer(parse_tokenizer_json(tokenizer_json), tokenizer_json) {}

Tokenizer::Tokenizer(const nlohmann::json& contents, const Path& origin)
    : pipeline_(std::make_unique<Pipeline>(Part(contents, origin.native()))) {}

Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

Encoding Tokenizer::encode(std::string_view text, bool continues) const {
  Encoding whole;
  const auto take = [&](const Encoding& part) {
    whole.ids.insert(whole.ids.end(), part.ids.begin(), part.ids.end());
    whole.ranges.insert(whole.ranges.end(), part.ranges.begin(), part.ranges.end());
  };
  encode_in_chunks(text, take, continues);
  return whole;
}

std::vector<int32_t> Tokenizer::ids_of(std::string_view text) const {
  std::vector<int32_t> ids;
  encode_in_chunks(text, [&](const Encoding& part) { ids.insert(ids.end(), part.ids.begin(), part.ids.end()); });
  return ids;
}

void Tokenizer::encode_in_chunks(std::string_view text, const std::function<void(const Encoding&)>& take,
                                 bool continues) const {
  if (const size_t valid = valid_length(text); valid < text.size()) {
    throw InputError("the text is not UTF-8: byte {} is 0x{:02X}", valid, static_cast<unsigned char>(text[valid]));
  }
  const EncodeRange encode_range = [&](ByteRange range, bool is_continuation) {
    Encoding encoding;
    pipeline_->encode_normalized(pipeline_->normalizer.normalize(text, range, is_continuation), is_continuation,
                                 encoding);
    return encoding;
  };
  for (const auto& [range, id] : pipeline_->raw_finder.split(text)) {
    if (id) {
      take({.ids = {*id}, .ranges = {range}});
    } else {
      encode_in_windows(text, range, continues && range.begin == 0, encode_range, take);
    }
  }
}

const std::vector<int32_t>& Tokenizer::prefix_ids() const {
  return pipeline_->post_processor.prefix_ids;
}

const std::vector<int32_t>& Tokenizer::suffix_ids() const {
  return pipeline_->post_processor.suffix_ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids, bool skip_special) const {
  Decoder::Tokens tokens;
  for (const int32_t id : ids) {
    const std::string_view token = pipeline_->token_of(id);
    if (!token.empty() && !(skip_special && is_special(id))) tokens.emplace_back(token);
  }
  return pipeline_->decoder.decode(std::move(tokens));
}

std::string Tokenizer::bytes_of(int32_t id, bool starts_text) const {
  const std::string token(pipeline_->token_of(id));
  return token.empty() ? token : pipeline_->decoder.bytes_of(token, starts_text);
}

std::optional<int32_t> Tokenizer::id_of(std::string_view token) const {
  return pipeline_->id_of(token);
}

bool Tokenizer::is_added(int32_t id) const {
  return pipeline_->added.contains(id);
}

bool Tokenizer::is_special(int32_t id) const {
  return is_added(id) && pipeline_->added.at(id).special;
}

int32_t Tokenizer::size() const {
  return pipeline_->id_limit;
}

}  // namespace braid::text
