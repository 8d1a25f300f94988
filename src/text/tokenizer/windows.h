#pragma once

#include <functional>

#include "text/tokenizer.h"

namespace braid::text::tokenizer {

// Encodes one byte range of a text on its own. With `continues`, no prefix is prepended.
using EncodeRange = std::function<Encoding(ByteRange range, bool continues)>;

// Passes the tokens of `range` to `take`, in order. The tokenizer pipeline needs about 100 bytes of memory per byte of
// text, so a long range is encoded one window at a time.
void encode_in_windows(std::string_view text, ByteRange range, bool continues, const EncodeRange& encode,
                       const std::function<void(const Encoding&)>& take);

}  // namespace braid::text::tokenizer
