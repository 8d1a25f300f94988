#include "text/jinja/formatting.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/jinja/access.h"
#include "text/jinja/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace braid::text::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr int64_t kMaxPrecision = 100;

struct Spec {
  std::string_view fill = " ";
  char align = 0;
  char sign = 0;
  int64_t width = 0;
  char grouping = 0;
  std::optional<int64_t> precision;
  char type = 0;
};

// Consumes and returns the first character of `text` if it is one of `choices`. Returns 0 otherwise.
char take_any(std::string_view& text, std::string_view choices) {
  if (text.empty() || choices.find(text[0]) == npos) return 0;
  const char taken = text[0];
  text.remove_prefix(1);
  return taken;
}

std::optional<int64_t> take_number(std::string_view& text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

std::string unsigned_digits(const Value& number, const Spec& spec) {
  if (spec.precision > kMaxPrecision) throw Error("more than {} digits are not supported", kMaxPrecision);
  if (std::string_view("dxXob").find(spec.type) != npos) {
    if (spec.precision) throw Error("a precision for a whole number is not supported");
    const auto bits = static_cast<uint64_t>(number.integer());
    return fmt::format(fmt::runtime(fmt::format("{{:{}}}", spec.type)), number.integer() < 0 ? 0 - bits : bits);
  }
  const double size = std::abs(number.real());
  if (spec.type == '%') return fmt::format("{:.{}f}%", size * 100, spec.precision.value_or(6));
  if (spec.type == 0 && !spec.precision) return repr(size);
  if (spec.type == 0 || std::string_view("eEfFgG").find(spec.type) == npos)
    throw Error("this format of a number is not supported");
  return fmt::format(fmt::runtime(fmt::format("{{:.{}{}}}", spec.precision.value_or(6), spec.type)), size);
}

std::string format_number(const Value& number, Spec spec) {
  if (spec.type == 0 && number.is_integral()) spec.type = 'd';
  std::string text = unsigned_digits(number, spec);
  if (spec.grouping != 0) {
    if (spec.align == '=' || std::string_view("xXob").find(spec.type) != npos)
      throw Error("grouping these digits is not supported");
    for (size_t at = std::min(text.find_first_not_of("0123456789"), text.size()); at > 3; at -= 3)
      text.insert(at - 3, 1, spec.grouping);
  }
  const bool is_negative = std::signbit(number.real()) && !std::isnan(number.real());
  if (is_negative || spec.sign == '+' || spec.sign == ' ') text.insert(0, 1, is_negative ? '-' : spec.sign);
  return pad(text, spec.width, spec.align == 0 ? '>' : spec.align, spec.fill);
}

std::string format_text(const Value& text, const Spec& spec, char default_align) {
  const Value shown = spec.precision ? get_slice(text, None{}, *spec.precision, None{}) : text;
  return pad(shown.text(), spec.width, spec.align == 0 || spec.align == '=' ? default_align : spec.align, spec.fill);
}

// Formats `value` by one % conversion, which it consumes. `pattern` starts after the % and its optional (key).
std::string convert(std::string_view& pattern, const Value& value) {
  Spec spec;
  bool zeros = false;
  while (const char flag = take_any(pattern, "-+ 0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
    zeros = zeros || flag == '0';
  }
  spec.width = take_number(pattern).value_or(0);
  if (take_any(pattern, ".") != 0) spec.precision = take_number(pattern).value_or(0);
  spec.type = take_any(pattern, "srdixXoeEfFgG");
  if (spec.type == 0) throw Error("the format conversion at '{:.10}' is not supported", pattern);
  if (spec.type == 's' || spec.type == 'r')
    return format_text(spec.type == 's' ? to_string(value) : repr(value), spec, '>');
  if (zeros && spec.align == 0) {
    spec.align = '=';
    spec.fill = "0";
  }
  if (spec.type == 'i') spec.type = 'd';
  if (spec.type != 'd' || !value.is(Kind::real)) return format_number(value, spec);
  if (!(std::abs(value.real()) < 0x1p63)) throw Error("integers beyond 64 bits are not supported");
  return format_number(static_cast<int64_t>(value.real()), spec);
}

std::string format_by_spec(const Value& value, std::string_view text) {
  if (text.empty()) return std::string(to_string(value).text());
  Spec spec;
  const std::string_view first = first_character(text);
  const bool has_fill = text.size() > first.size() && std::string_view("<>^=").find(text[first.size()]) != npos;
  if (has_fill) {
    spec.fill = first;
    text.remove_prefix(first.size());
  }
  spec.align = take_any(text, "<>^=");
  spec.sign = take_any(text, "+- ");
  if (!has_fill && take_any(text, "0") != 0) {
    spec.fill = "0";
    if (spec.align == 0) spec.align = '=';
  }
  spec.width = take_number(text).value_or(0);
  spec.grouping = take_any(text, ",_");
  if (take_any(text, ".") != 0) spec.precision = take_number(text).value_or(kMaxPrecision + 1);
  spec.type = take_any(text, "sdxXobeEfFgG%");
  if (!text.empty()) throw Error("the format at '{:.10}' is not supported", text);
  if (!value.is(Kind::string)) return format_number(value, spec);
  if (spec.sign != 0 || spec.grouping != 0 || (spec.type != 0 && spec.type != 's')) value.refuse("a number");
  return format_text(value, spec, '<');
}

// Formats one replacement field: NAME.attribute[key]!conversion:spec
std::string format_field(std::string_view field, size_t& next_position, const Arguments& arguments) {
  if (field.find('{') != npos) throw Error("a format field inside another is not supported");
  const auto take_until = [&](std::string_view ends) -> Value {
    std::string_view word = field.substr(0, field.find_first_of(ends));
    field.remove_prefix(word.size());
    const std::string whole(word);
    const std::optional<int64_t> number = take_number(word);
    return number && word.empty() ? Value(*number) : whole;
  };
  Value name = take_until(".[!:");
  if (name == "") name = next_position++;
  const bool is_position = name.is(Kind::integer) && name.integer() < std::ssize(arguments.positional);
  const Value* given = is_position ? &arguments.positional[name.integer()] : lookup(arguments.named, name);
  if (given == nullptr) throw Error("the format string needs the argument {:.80}", repr(name));
  Value value = *given;
  while (const char step = take_any(field, ".[")) {
    value = step == '.' ? get_attribute(value, take_until(".[!:")) : get_item(value, take_until("]"));
    take_any(field, "]");
  }
  if (field.starts_with("!r") || field.starts_with("!s")) {
    value = field[1] == 'r' ? repr(value) : to_string(value);
    field.remove_prefix(2);
  }
  if (take_any(field, ":") == 0 && !field.empty()) throw Error("the format field at '{:.10}' is not supported", field);
  return format_by_spec(value, field);
}

}  // namespace

std::string pad(std::string_view text, int64_t width, char align, std::string_view fill) {
  const auto length = static_cast<int64_t>(count_characters(text));
  const int64_t missing = std::max(width, length) - length;
  check_text_size(missing);
  int64_t before = align == '<' ? 0 : missing;
  if (align == '^') before = missing / 2;
  if (align == 'c') before = missing / 2 + (missing & width & 1);
  std::string out;
  if (align == '=') {
    const char sign = take_any(text, "+- ");
    if (sign != 0) out += sign;
  }
  for (int64_t count = 0; count < before; ++count) append(out, fill);
  append(out, text);
  for (int64_t count = before; count < missing; ++count) append(out, fill);
  return out;
}

std::string format_percent(std::string_view pattern, const Value& values) {
  const Items in_order = values.is(Sequence::Type::tuple) ? values.sequence().items : Items{values};
  Budget::spend(in_order.size() + pattern.size() / 4);
  std::string out;
  size_t used = 0;
  for (size_t mark = find(pattern, "%"); mark != npos; mark = find(pattern, "%")) {
    append(out, pattern.substr(0, mark));
    pattern.remove_prefix(mark + 1);
    if (take_any(pattern, "%") != 0) {
      append(out, "%");
    } else if (const size_t close = pattern.starts_with('(') ? pattern.find(')') : npos; close != npos) {
      const std::string_view key = pattern.substr(1, close - 1);
      pattern.remove_prefix(close + 1);
      const Value* value = lookup(values.entries(), Value::borrow(key));
      if (value == nullptr) throw Error("the format string needs the key '{:.80}'", key);
      append(out, convert(pattern, *value));
    } else if (used == in_order.size()) {
      throw Error("too few arguments for the format string");
    } else {
      append(out, convert(pattern, in_order[used]));
      ++used;
    }
  }
  if (used != in_order.size() && !values.is(Kind::dict)) throw Error("too many arguments for the format string");
  append(out, pattern);
  return out;
}

std::string format_braces(std::string_view pattern, const Arguments& arguments) {
  Budget::spend(pattern.size() / 4);
  std::string out;
  size_t next_position = 0;
  for (size_t mark = pattern.find_first_of("{}"); mark != npos; mark = pattern.find_first_of("{}")) {
    append(out, pattern.substr(0, mark));
    pattern.remove_prefix(mark);
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      append(out, pattern.substr(0, 1));
      pattern.remove_prefix(2);
      continue;
    }
    const size_t close = pattern.find('}');
    if (close == 0 || close == npos || pattern[0] == '}') throw Error("a brace in the format string has no partner");
    append(out, format_field(pattern.substr(1, close - 1), next_position, arguments));
    pattern.remove_prefix(close + 1);
  }
  append(out, pattern);
  return out;
}

}  // namespace braid::text::jinja
