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
  std::vector<ByteRange> ranges;  // where each token came from in the text as given, before any normalisation
};

// A tokenizer.json. Any part of it that is not implemented is refused by name. Safe to share between threads.
class Tokenizer {
 public:
  explicit Tokenizer(const Path& tokenizer_json);
  // Errors name `origin`.
  Tokenizer(const nlohmann::json& contents, const Path& origin);
  Tokenizer(Tokenizer&&) noexcept;
  ~Tokenizer();

  // Finds the added tokens that stand in the text, and adds none. Text that is not UTF-8 is an InputError.
  // A text that `continues` another does not get the space that SentencePiece puts first.
  Encoding encode(std::string_view text, bool continues = false) const;
  // The same tokens, a few thousand at a time. The memory that this takes does not grow with the text.
  void encode_in_parts(std::string_view text, const std::function<void(const Encoding&)>& take,
                       bool continues = false) const;
  std::vector<int32_t> ids_of(std::string_view text) const;

  // What the post-processor puts around one sequence, such as a BOS.
  const std::vector<int32_t>& prefix_ids() const;
  const std::vector<int32_t>& suffix_ids() const;

  // Bytes that are not UTF-8 become U+FFFD. An id that the tokenizer lacks gives nothing.
  std::string decode(std::span<const int32_t> ids, bool skip_special) const;
  // What one token adds to a text, which may be a part of a character. SentencePiece drops a text's first space.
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
