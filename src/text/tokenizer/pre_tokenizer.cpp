#include "text/tokenizer/pre_tokenizer.h"

#include <array>
#include <string>
#include <utility>

#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/regex.h"

namespace braid::text::tokenizer {
namespace {

// The pattern that ByteLevel splits on when use_regex is set.
constexpr const char* kGpt2Pattern = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{White_Space}\p{L}\p{N}]+)"
                                     R"(|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+)";

// What a split does with a delimiter, as in SplitDelimiterBehavior of the `tokenizers` library.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior read_behavior(const Part& part) {
  if (part.text() == "Removed") return Behavior::removed;
  if (part.text() == "Isolated") return Behavior::isolated;
  if (part.text() == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (part.text() == "MergedWithNext") return Behavior::merged_with_next;
  if (part.text() == "Contiguous") return Behavior::contiguous;
  part.refuse(part.text() + " is not supported");
}

struct Split {
  Regex pattern;
  Behavior behavior;
  bool invert = false;  // if set, the delimiters are the text between the matches

  bool joins(bool after_delimiter, bool is_delimiter) const {
    if (behavior == Behavior::merged_with_previous) return is_delimiter && !after_delimiter;
    if (behavior == Behavior::merged_with_next) return after_delimiter && !is_delimiter;
    return behavior == Behavior::contiguous && after_delimiter == is_delimiter;
  }

  void operator()(Words& words) const {
    std::vector<ByteRange> pieces;
    std::vector<ByteRange> matches;
    for (const ByteRange word : words.ranges) {
      std::optional<bool> after_delimiter;
      size_t done = word.begin;
      const auto take = [&](size_t end, bool is_delimiter) {
        if (after_delimiter && joins(*after_delimiter, is_delimiter)) {
          pieces.back().end = end;
        } else if (!is_delimiter || behavior != Behavior::removed) {
          pieces.push_back({done, end});
        }
        after_delimiter = is_delimiter;
        done = end;
      };
      matches.clear();
      pattern.find_all(slice(words.source.text(), word), matches);
      for (const ByteRange match : matches) {
        if (done < word.begin + match.begin) take(word.begin + match.begin, invert);
        take(word.begin + match.end, !invert);
      }
      if (done < word.end) take(word.end, invert);
    }
    std::erase_if(pieces, [](ByteRange piece) { return piece.begin == piece.end; });
    words.ranges = std::move(pieces);
  }
};

// Replaces each byte with its entry in `replacements`.
struct MapBytes {
  std::array<std::string, 256> replacements;

  void operator()(Words& words) const {
    const AlignedText& input = words.source;
    AlignedText output;
    output.reserve(2 * input.size());
    for (ByteRange& word : words.ranges) {
      const size_t begin = output.size();
      for (size_t at = word.begin; at < word.end; ++at) {
        output.append(replacements[static_cast<unsigned char>(input.text()[at])], input.origin({at, at + 1}));
      }
      word = {begin, output.size()};
    }
    words.source = std::move(output);
  }
};

MapBytes byte_level_mapping() {
  MapBytes step;
  for (int byte = 0; byte < 256; ++byte) append_character(step.replacements[byte], kByteToUnicode[byte]);
  return step;
}

MapBytes space_mapping(const std::string& replacement) {
  MapBytes step;
  for (int byte = 0; byte < 256; ++byte) step.replacements[byte] = static_cast<char>(byte);
  step.replacements[' '] = replacement;
  return step;
}

// Prepends `prefix` to each word that does not start with it.
struct EnsurePrefix {
  std::string prefix;
  bool only_at_text_start = false;

  void operator()(Words& words) const {
    const AlignedText& input = words.source;
    AlignedText output;
    for (ByteRange& word : words.ranges) {
      const size_t begin = output.size();
      const ByteRange first = input.origin({word.begin, word.begin + 1});
      const bool is_continuation = words.continues && begin == 0;
      if (!is_continuation && !slice(input.text(), word).starts_with(prefix) &&
          (!only_at_text_start || first.begin == 0)) {
        output.append(prefix, first);
      }
      output.copy(input, word);
      word = {begin, output.size()};
    }
    words.source = std::move(output);
  }
};

}  // namespace

PreTokenizer::PreTokenizer(const std::optional<Part>& part) {
  if (!part) return;
  for (const Part& step : part->steps("pretokenizers")) add_steps(step);
}

void PreTokenizer::add_steps(const Part& part) {
  if (part.type() == "Split") {
    steps_.emplace_back(Split{Regex(part["pattern"]), read_behavior(part["behavior"]), part.flag("invert", false)});
  } else if (part.type() == "Digits") {
    const Behavior behavior = part.flag("individual_digits", false) ? Behavior::isolated : Behavior::contiguous;
    steps_.emplace_back(Split{Regex(R"(\p{N})"), behavior});
  } else if (part.type() == "ByteLevel") {
    if (part.flag("add_prefix_space", true)) steps_.emplace_back(EnsurePrefix{" "});
    if (part.flag("use_regex", true)) steps_.emplace_back(Split{Regex(kGpt2Pattern), Behavior::isolated});
    steps_.emplace_back(byte_level_mapping());
  } else if (part.type() == "Metaspace") {
    const Metaspace space(part);
    steps_.emplace_back(space_mapping(space.replacement));
    if (space.prepend != Metaspace::Prepend::never) {
      steps_.emplace_back(EnsurePrefix{space.replacement, space.prepend == Metaspace::Prepend::first});
    }
    if (part.flag("split", true)) {
      steps_.emplace_back(Split{Regex::literal(space.replacement), Behavior::merged_with_next});
    }
  } else {
    part.refuse_type("ByteLevel, Digits, Metaspace, Split, Sequence");
  }
}

Words PreTokenizer::split(const AlignedText& text, ByteRange range, bool continues) const {
  Words words{.continues = continues};
  words.source.copy(text, range);
  words.ranges.push_back({0, words.source.size()});
  for (const Step& step : steps_) step(words);
  return words;
}

}  // namespace braid::text::tokenizer
