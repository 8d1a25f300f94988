#include "text/jinja/limits.h"

#include "text/jinja/error.h"

namespace braid::text::jinja {

void Budget::refuse() {
  throw Error("rendering takes more than {} steps", kMaxSteps);
}

void Nesting::refuse() const {
  throw Error("nested more than {} levels deep", limit_);
}

void check_text_size(size_t bytes) {
  if (bytes > kMaxTextBytes) throw Error("makes more than {} MiB of text", kMaxTextBytes >> 20);
}

void check_item_count(size_t items) {
  if (items > kMaxItems) throw Error("makes a list of more than {} items", kMaxItems);
}

void append(std::string& text, std::string_view piece) {
  check_text_size(text.size() + piece.size());
  Budget::spend_bytes(piece.size());
  text += piece;
}

}  // namespace braid::text::jinja
