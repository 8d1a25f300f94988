#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "text/jinja/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/strings.h"

namespace braid::text::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

bool is_decimal(char c) {
  return c >= '0' && c <= '9';
}

bool is_name_part(char c) {
  return is_decimal(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Like Jinja, converts every line break to \n, and drops one trailing newline.
std::string normalize(std::string_view source) {
  if (source.size() > kMaxSourceBytes) throw Error("the template is larger than {} MiB", kMaxSourceBytes >> 20);
  for (const std::string_view character : characters(source)) {
    const int32_t code = code_point(character);
    if (code < 0 || encode(code) != character) throw Error("the template is not UTF-8");
  }
  std::string text = replace(replace(source, "\r\n", "\n", -1), "\r", "\n", -1);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() && {
    while (true) {
      size_t tag = rest_.find('{');
      while (tag != npos && !is_one_of(tag + 1, "{%#")) tag = rest_.find('{', tag + 1);
      if (tag == npos) break;
      read_text_before(tag);
      read_tag();
    }
    if (!rest_.empty()) emit(Token::Type::text, rest_);
    emit(Token::Type::end, "");
    return std::move(tokens_);
  }

 private:
  char peek(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }
  bool is_one_of(size_t offset, std::string_view set) const { return set.find(peek(offset)) != npos; }
  void emit(Token::Type type, std::string_view text) { tokens_.push_back({type, std::string(text), line_}); }
  void skip_space() { take(rest_.size() - strip(rest_, Side::left).size()); }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    return taken;
  }

  bool accept(std::string_view prefix) {
    if (prefix.empty() || !rest_.starts_with(prefix)) return false;
    take(prefix.size());
    return true;
  }

  void read_text_before(size_t tag) {
    std::string_view text = rest_.substr(0, tag);
    if (peek(tag + 2) == '-') {
      text = strip(text, Side::right);
    } else if (peek(tag + 2) != '+' && peek(tag + 1) != '{') {
      const size_t last_line = text.rfind('\n') + 1;
      const size_t offset = source_.size() - rest_.size();
      const bool starts_line = last_line > 0 || offset == 0 || source_[offset - 1] == '\n';
      if (starts_line && strip(text.substr(last_line), Side::left).empty()) text = text.substr(0, last_line);
    }
    if (!text.empty()) emit(Token::Type::text, text);
    take(tag);
  }

  // Returns the length of `{% name` and its whitespace, if the tag at `offset` holds only that name. Returns 0
  // otherwise.
  size_t match_bare_tag(size_t offset, std::string_view name) const {
    std::string_view tag = strip(rest_.substr(offset + (is_one_of(offset + 2, "+-") ? 3 : 2)), Side::left);
    if (!tag.starts_with(name)) return 0;
    tag = strip(tag.substr(name.size()), Side::left);
    const bool closes = tag.starts_with("%}") || tag.starts_with("-%}") || tag.starts_with("+%}");
    return closes ? rest_.size() - offset - tag.size() : 0;
  }

  bool accept_closer(const std::string& closer) {
    if (accept("-" + closer)) {
      skip_space();
      return true;
    }
    if (closer == "}}") return accept(closer);
    if (accept("+" + closer)) return true;
    if (!accept(closer)) return false;
    accept("\n");
    return true;
  }

  void read_tag() {
    if (const size_t length = peek(1) == '%' ? match_bare_tag(0, "raw") : 0) return read_raw(length);
    const std::string_view opener = take(2);
    if (is_one_of(0, "+-")) take(1);
    if (opener == "{#") return skip_comment();
    const std::string closer = opener == "{{" ? "}}" : "%}";
    const int first_line = line_;
    emit(Token::Type::symbol, opener);
    open_braces_ = 0;
    for (skip_space(); open_braces_ > 0 || !accept_closer(closer); skip_space()) {
      if (rest_.empty()) throw Error("this '{}' is never closed", opener).at(first_line);
      read_token();
    }
    tokens_.push_back({Token::Type::symbol, closer, tokens_.back().line});
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == npos) throw Error("this comment is never closed").at(line_);
    take(end > 0 && is_one_of(end - 1, "+-") ? end - 1 : end);
    accept_closer("#}");
  }

  void read_raw(size_t opening_length) {
    take(opening_length);
    if (!accept("%}")) accept_closer("%}");  // trim_blocks does not apply to this one tag
    size_t end = rest_.find("{%");
    while (end != npos && match_bare_tag(end, "endraw") == 0) end = rest_.find("{%", end + 1);
    if (end == npos) throw Error("this raw block is never closed").at(line_);
    read_text_before(end);
    take(match_bare_tag(0, "endraw"));
    accept_closer("%}");
  }

  void read_token() {
    if (is_decimal(peek(0))) return read_number();
    if (is_one_of(0, "'\"")) return read_string();
    if (is_name_part(peek(0))) {
      return emit(Token::Type::name, take(std::ranges::find_if_not(rest_, is_name_part) - rest_.begin()));
    }
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(pair)) return emit(Token::Type::symbol, pair);
    }
    if (!is_one_of(0, "+-*/%~<>=.,:|()[]{}")) throw Error("unexpected '{}'", first_character(rest_)).at(line_);
    if (is_one_of(0, "{}")) open_braces_ += peek(0) == '{' ? 1 : -1;
    emit(Token::Type::symbol, take(1));
  }

  size_t skip_digits(size_t offset) const {
    while (is_decimal(peek(offset)) || (peek(offset) == '_' && is_decimal(peek(offset + 1)))) ++offset;
    return offset;
  }

  void read_number() {
    const size_t whole = skip_digits(0);
    size_t end = whole;
    if (tokens_.back().text != ".") {  // rows.0.1 holds two indices
      if (peek(end) == '.' && is_decimal(peek(end + 1))) end = skip_digits(end + 1);
      const size_t exponent = end + (is_one_of(end + 1, "+-") ? 2 : 1);
      if (is_one_of(end, "eE") && is_decimal(peek(exponent))) end = skip_digits(exponent);
    }
    emit(end == whole ? Token::Type::integer : Token::Type::real, replace(take(end), "_", "", -1));
  }

  void read_string() {
    Token token{Token::Type::string, {}, line_};
    const std::string_view quote = take(1);
    while (!accept(quote)) {
      if (rest_.empty()) throw Error("this string is never closed").at(token.line);
      token.text += accept("\\") ? read_escape() : std::string(take(1));
    }
    tokens_.push_back(std::move(token));
  }

  // Consumes the letter of a hexadecimal escape and returns its number of digits, or 0 if there is no such letter.
  size_t read_hex_escape_width() {
    if (accept("x")) return 2;
    if (accept("u")) return 4;
    if (accept("U")) return 8;
    return 0;
  }

  // Reads one of Python's escapes, after its backslash. An unknown escape keeps the backslash.
  std::string read_escape() {
    if (accept("\n")) return {};
    if (const size_t simple = std::string_view("abfnrtv\\'\"").find(peek(0)); simple != npos) {
      take(1);
      return {"\a\b\f\n\r\t\v\\'\""[simple]};
    }
    if (peek(0) == 'N') throw Error("the escape \\N is not supported").at(line_);
    const bool octal = is_one_of(0, "01234567");
    const size_t width = octal ? 3 : read_hex_escape_width();
    if (width == 0) return "\\";
    const std::string_view digits = rest_.substr(0, width);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr;
    const size_t digit_count = take(end - digits.data()).size();
    const bool complete = digit_count == width || octal;
    if (!complete || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      throw Error("an escape in this string names no character").at(line_);
    }
    return encode(static_cast<int32_t>(code));
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  int open_braces_ = 0;  // inside a dict, }} does not close the tag
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  return Lexer(normalize(source)).run();
}

}  // namespace braid::text::jinja
