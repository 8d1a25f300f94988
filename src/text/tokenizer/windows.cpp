// A window's last tokens may change once more text follows, so they are left to the next window. The next window starts
// at a token from which re-encoding the rest of this window gives the same tokens.

#include "text/tokenizer/windows.h"

#include <algorithm>
#include <optional>

#include "text/tokenizer/utf8.h"

namespace braid::text::tokenizer {
namespace {

constexpr size_t kWindowBytes = 64 << 10;
constexpr size_t kOverlapBytes = 2 << 10;
constexpr int kMaxRestartAttempts = 32;

// Returns the offset up to which the window's tokens are final. Patterns look ahead to the end of a whitespace run, so
// no token is final in a run that the window cuts short.
size_t stable_end(std::string_view text, ByteRange window) {
  const size_t last_visible = text.substr(window.begin, window.end - window.begin).find_last_not_of(" \t\r\n");
  const bool has_room = last_visible != std::string_view::npos && last_visible > 2 * kOverlapBytes;
  return (has_room ? window.begin + last_visible : window.end) - kOverlapBytes;
}

// Returns the index of a token at which the next window can start.
std::optional<size_t> find_restart(std::string_view text, ByteRange window, const Encoding& tokens,
                                   const EncodeRange& encode) {
  const size_t stable = stable_end(text, window);
  int tried = 0;
  for (size_t index = tokens.ids.size(); index-- > 1 && tried < kMaxRestartAttempts;) {
    const size_t begin = tokens.ranges[index].begin;
    if (begin > stable || begin < tokens.ranges[index - 1].end) continue;
    if (std::ranges::equal(encode({begin, window.end}, true).ids, std::span(tokens.ids).subspan(index))) return index;
    ++tried;
  }
  return std::nullopt;
}

}  // namespace

void encode_in_windows(std::string_view text, ByteRange range, bool continues, const EncodeRange& encode,
                       const std::function<void(const Encoding&)>& take) {
  for (size_t bytes = kWindowBytes; range.end - range.begin > bytes;) {
    ByteRange window{range.begin, range.begin + bytes};
    while (is_utf8_continuation(text[window.end])) --window.end;
    Encoding tokens = encode(window, continues);
    const std::optional<size_t> restart = find_restart(text, window, tokens, encode);
    if (!restart) {
      bytes *= 2;
      continue;
    }
    range.begin = tokens.ranges[*restart].begin;
    continues = true;
    bytes = kWindowBytes;
    tokens.ids.resize(*restart);
    tokens.ranges.resize(*restart);
    take(tokens);
  }
  take(encode(range, continues));
}

}  // namespace braid::text::tokenizer
