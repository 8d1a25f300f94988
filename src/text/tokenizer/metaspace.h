#pragma once

#include <string>

#include "text/tokenizer/part.h"

namespace braid::text::tokenizer {

// The settings of SentencePiece's space replacement, which the pre-tokenizer and the decoder share.
struct Metaspace {
  enum class Prepend { always, first, never };

  std::string replacement;
  Prepend prepend = Prepend::always;

  explicit Metaspace(const Part& part) : replacement(part["replacement"].character()) {
    const std::optional<Part> scheme = part.find("prepend_scheme");
    if (!part.flag("add_prefix_space", true) || (scheme && scheme->text() == "never")) {
      prepend = Prepend::never;
    } else if (scheme && scheme->text() == "first") {
      prepend = Prepend::first;
    } else if (scheme && scheme->text() != "always") {
      scheme->refuse("expected always, first or never, found " + scheme->text());
    }
  }
};

}  // namespace braid::text::tokenizer
