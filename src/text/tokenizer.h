#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "base/files.h"

namespace braid::text {

// The bytes [begin, end) of a text.
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;
};

struct Encoding {
  std::vector<int32_t> ids;
  std::vector<ByteRange> ranges;  // each token's byte offsets in the original text, before normalisation
};

// A Hugging Face tokenizer, loaded from tokenizer.json. A component that is not implemented is rejected by name. Safe
// to share between threads.
class Tokenizer {
 public:
  explicit Tokenizer(const Path& tokenizer_json);
  // `origin` is the file name that errors report.
  Tokenizer(const nlohmann::json& contents, const Path& origin);
  Tokenizer(Tokenizer&&) noexcept;
  ~Tokenizer();

  // Recognises added tokens in the text, but inserts no special tokens. Throws InputError if the text is not UTF-8. A
  // text that `continues` another does not get SentencePiece's leading space.
  Encoding encode(std::string_view text, bool continues = false) const;
  // Passes the same tokens as encode() to `take`, a few thousand at a time, so memory does not grow with the text.
  void encode_in_chunks(std::string_view text, const std::function<void(const Encoding&)>& take,
                        bool continues = false) const;
  std::vector<int32_t> ids_of(std::string_view text) const;

  // The ids that the post-processor adds before and after a single sequence, such as a BOS.
  const std::vector<int32_t>& prefix_ids() const;
  const std::vector<int32_t>& suffix_ids() const;

  // Bytes that are not UTF-8 become U+FFFD. Unknown ids are skipped.
  std::string decode(std::span<const int32_t> ids, bool skip_special) const;
  // Returns the bytes that one token adds to a text, which may be part of a character. With `starts_text`,
  // SentencePiece drops the leading space.
  std::string bytes_of(int32_t id, bool starts_text = false) const;

  std::optional<int32_t> id_of(std::string_view token) const;
  bool is_added(int32_t id) const;
  bool is_special(int32_t id) const;
  int32_t size() const;  // one more than the largest id

 private:
  struct Pipeline;
  std::unique_ptr<const Pipeline> pipeline_;
};

}  // namespace braid::text
