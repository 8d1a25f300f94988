#pragma once

#include <functional>

#include "text/tokenizer.h"

namespace braid::text::tokenizer {

// Encodes some bytes of a text by themselves. With `continues`, nothing is put before them.
using EncodeRange = std::function<Encoding(ByteRange range, bool continues)>;

// Gives `take` the tokens of `range`, in order. The pipeline needs about a hundred bytes for each byte of text, so a
// long range goes through it a window at a time.
void encode_in_windows(std::string_view text, ByteRange range, bool continues, const EncodeRange& encode,
                       const std::function<void(const Encoding&)>& take);

}  // namespace braid::text::tokenizer
