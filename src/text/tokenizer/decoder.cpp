#include "text/tokenizer/decoder.h"

#include <charconv>
#include <utility>

#include <fmt/ranges.h>

#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/normalizer.h"

namespace braid::text::tokenizer {
namespace {

using Tokens = Decoder::Tokens;

void fuse(Tokens& tokens) {
  tokens = {fmt::to_string(fmt::join(tokens, ""))};
}

// Maps a byte-level token back to its bytes. A token with a character outside the byte alphabet is an added token, and
// is returned unchanged.
std::string unicode_to_bytes(const std::string& token) {
  std::string bytes;
  for (size_t at = 0; at < token.size();) {
    const auto [code, size] = character_at(token, at);
    if (code >= kByteAlphabetLimit || kUnicodeToByte[code] < 0) return token;
    bytes += static_cast<char>(kUnicodeToByte[code]);
    at += size;
  }
  return bytes;
}

void decode_byte_level(Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += unicode_to_bytes(token);
  tokens = {replace_invalid(bytes)};
}

// Returns the byte that a byte-fallback token such as <0x0A> represents.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

void decode_byte_fallback(Tokens& tokens) {
  Tokens decoded;
  std::string run;
  const auto end_run = [&] {
    if (valid_length(run) < run.size()) {
      decoded.insert(decoded.end(), run.size(), std::string(kReplacementCharacter));
    } else if (!run.empty()) {
      decoded.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = fallback_byte(token)) {
      run += *byte;
    } else {
      end_run();
      decoded.push_back(std::move(token));
    }
  }
  end_run();
  tokens = std::move(decoded);
}

struct Replace {
  Regex pattern;
  std::string content;
  std::string content_in_first_token;

  void operator()(Tokens& tokens) const {
    for (std::string& token : tokens) {
      const AlignedText text(token, {0, token.size()});
      token = replace_all(text, pattern, &token == tokens.data() ? content_in_first_token : content).text();
    }
  }
};

// Removes up to `leading` and `trailing` copies of one character from the ends of each token.
struct Strip {
  std::string character;
  int32_t leading;
  int32_t trailing;

  void operator()(Tokens& tokens) const {
    for (std::string& token : tokens) {
      std::string_view kept = token;
      for (int32_t i = 0; i < leading && kept.starts_with(character); ++i) kept.remove_prefix(character.size());
      for (int32_t i = 0; i < trailing && kept.ends_with(character); ++i) kept.remove_suffix(character.size());
      token = std::string(kept);
    }
  }
};

Decoder::Step read_decoder_step(const Part& part) {
  const std::string& type = part.type();
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "ByteFallback") return decode_byte_fallback;
  if (type == "Fuse") return fuse;
  if (type == "Strip") return Strip{part["content"].character(), part["start"].index(), part["stop"].index()};
  if (type == "Replace") return Replace{Regex(part["pattern"]), part["content"].text(), part["content"].text()};
  if (type == "Metaspace") {
    const Metaspace space(part);
    return Replace{Regex::literal(space.replacement), " ", space.prepend == Metaspace::Prepend::never ? " " : ""};
  }
  part.refuse_type("ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip, Sequence");
}

}  // namespace

Decoder::Decoder(const std::optional<Part>& part) : separator_(part ? "" : " ") {
  if (!part) return;
  for (const Part& step : part->steps("decoders")) {
    steps_.push_back(read_decoder_step(step));
    byte_level_ = byte_level_ || step.type() == "ByteLevel";
    byte_fallback_ = byte_fallback_ || step.type() == "ByteFallback";
  }
}

std::string Decoder::decode(Tokens tokens) const {
  for (const Step& step : steps_) step(tokens);
  return fmt::to_string(fmt::join(tokens, separator_));
}

std::string Decoder::bytes_of(const std::string& token, bool starts_text) const {
  if (byte_level_) return unicode_to_bytes(token);
  const std::optional<char> byte = byte_fallback_ ? fallback_byte(token) : std::nullopt;
  if (byte && static_cast<unsigned char>(*byte) >= 0x80) return {*byte};
  // The steps treat the first token specially, so a later token is decoded after a dummy one.
  return starts_text ? decode({token}) : decode({"a", token}).substr(decode({"a"}).size());
}

}  // namespace braid::text::tokenizer
