#pragma once

#include <array>
#include <string>
#include <vector>

// What llama.cpp has built in about tokenizers, and a GGUF file can only name.
namespace braid::gguf {

constexpr std::string_view kSpaceMark = "▁";
inline const std::string kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline const std::string kDigitPattern = R"(\p{N})";

// llama.cpp stops at these whatever the file says.
constexpr std::array<std::string_view, 7> kStopsByName{"<|endoftext|>", "<|end_of_text|>", "<|im_end|>",   "<|eot_id|>",
                                                       "<|eom_id|>",    "<|end|>",         "<end_of_turn>"};
// If a model's name mentions Phi-3, its other added tokens strip the white space after them.
constexpr std::array<std::string_view, 3> kNeverStrippedByPhi3{"<unk>", "<s>", "<|endoftext|>"};

enum TokenType : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// Whether llama.cpp matches such a token in the text as a whole, before splitting.
constexpr bool is_added_token(int64_t type) {
  return type == kUnknown || type == kControl || type == kUserDefined;
}

// A way of splitting text before byte-level BPE.
struct KnownSplitting {
  std::string name;
  std::vector<std::string> patterns;  // as tokenizer.json has them, in order
  bool ignores_merges = false;
};

std::vector<KnownSplitting> known_splittings();

}  // namespace braid::gguf
