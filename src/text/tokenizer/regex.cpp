#include "text/tokenizer/regex.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace braid::text::tokenizer {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// The per-thread state for matching any pattern.
struct Matcher {
  Owned<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  // A repeated group uses stack for each repetition. The limit only reserves address space, which costs memory when
  // touched.
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(32 << 10, 256 << 20, nullptr), pcre2_jit_stack_free};

  Matcher() { pcre2_jit_stack_assign(context.get(), nullptr, stack.get()); }
};

std::string error_text(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

std::string escaped(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) pattern += '\\';
    pattern += byte;
  }
  return pattern;
}

// Returns the escape at the start of `rest` if Oniguruma and PCRE2 read it the same way. Among Unicode properties, only
// the general categories qualify, because in PCRE2 a script name also matches its script extensions.
std::optional<std::string_view> portable_escape(std::string_view rest) {
  if (rest.size() < 2) return std::nullopt;
  const char letter = rest[1];
  if (letter == 'p' || letter == 'P' || letter == 'x') {
    const size_t close = rest.find('}');
    const bool fits = close != std::string_view::npos && rest[2] == '{' && (letter == 'x' || close <= 5);
    return fits ? std::optional(rest.substr(0, close + 1)) : std::nullopt;
  }
  const bool alike = std::isalnum(static_cast<unsigned char>(letter)) == 0 ||
                     std::string_view("dDsSfnrtAz").find(letter) != std::string_view::npos;
  return alike ? std::optional(rest.substr(0, 2)) : std::nullopt;
}

// Translates an Oniguruma pattern to PCRE2, and rejects syntax that PCRE2 would accept with another meaning.
std::string from_oniguruma(const Part& regex) {
  std::string pattern;
  bool in_class = false;
  for (std::string_view rest = regex.text(); !rest.empty();) {
    const auto refuse = [&] {
      const std::string shown = replace_invalid(rest.substr(0, 12));
      regex.refuse(fmt::format("the syntax at '{}' is not supported", shown));
    };
    std::string_view taken = rest.substr(0, 1);
    if (taken == "\\") {
      const std::optional<std::string_view> escape = portable_escape(rest);
      if (!escape) refuse();
      taken = *escape;
    } else if (in_class) {
      if (taken == "[" || rest.starts_with("&&")) refuse();
      in_class = taken != "]";
    } else {
      if (rest.starts_with("}+") || rest.starts_with("(?m") || rest.starts_with("(?i)")) refuse();
      in_class = taken == "[";
    }
    // PCRE2's \s still matches U+180E, which Unicode no longer counts as whitespace.
    if (taken == "\\s") {
      pattern += "\\p{White_Space}";
    } else if (taken == "\\S") {
      pattern += "\\P{White_Space}";
    } else {
      pattern += taken;
    }
    rest.remove_prefix(taken.size());
  }
  return pattern;
}

}  // namespace

Regex::Regex(std::string pattern) : pattern_(std::move(pattern)) {
  const std::optional<std::string> compile_error = compile();
  expect(!compile_error, "a built-in pattern compiles");
}

Regex::Regex(const Part& pattern) {
  const std::optional<Part> plain = pattern.find("String");
  pattern_ = plain ? escaped(plain->text()) : from_oniguruma(pattern["Regex"]);
  if (const auto compile_error = compile()) pattern.refuse("not a valid regular expression: " + *compile_error);
}

Regex Regex::from_user_pattern(std::string pattern) {
  Regex regex;
  regex.pattern_ = std::move(pattern);
  if (const auto compile_error = regex.compile(false))
    throw InputError("not a valid regular expression: {}", *compile_error);
  return regex;
}

Regex Regex::literal(std::string_view text) {
  return Regex(escaped(text));
}

std::optional<std::string> Regex::compile(bool multiline) {
  int error = 0;
  size_t error_at = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern_.data()), pattern_.size(),
                            PCRE2_UTF | PCRE2_UCP | (multiline ? PCRE2_MULTILINE : 0), &error, &error_at, nullptr),
              pcre2_code_free);
  if (!code_) return error_text(error);
  // Where executable memory is forbidden this fails, and the interpreter finds the same matches.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  return std::nullopt;
}

std::optional<ByteRange> Regex::find(std::string_view text, size_t from) const {
  thread_local const Matcher matcher;
  // The limit allows backtracking over a whole run of one character class. Only a runaway pattern needs more.
  pcre2_set_match_limit(matcher.context.get(), std::min<size_t>(10'000'000 + 16 * text.size(), UINT32_MAX));
  const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                 PCRE2_NO_UTF_CHECK, matcher.data.get(), matcher.context.get());
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) throw InputError("the pattern {} fails on this text: {}", pattern_, error_text(result));
  const size_t* bounds = pcre2_get_ovector_pointer(matcher.data.get());
  return ByteRange{bounds[0], bounds[1]};
}

bool Regex::found_in(std::string_view text) const {
  return find(text, 0).has_value();
}

void Regex::find_all(std::string_view text, std::vector<ByteRange>& matches) const {
  std::optional<size_t> last_end;
  for (size_t from = 0; from <= text.size() && !text.empty();) {
    const std::optional<ByteRange> match = find(text, from);
    if (!match) return;
    // An empty match at the end of the previous match is skipped.
    if (match->end == last_end) {
      from += from < text.size() ? character_at(text, from).size : 1;
      continue;
    }
    matches.push_back(*match);
    from = match->end;
    last_end = match->end;
  }
}

}  // namespace braid::text::tokenizer
