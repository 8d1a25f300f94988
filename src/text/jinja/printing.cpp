#include "text/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "text/jinja/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace braid::text::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

// fmt produces the same shortest digits as Python, and switches to an exponent at the same magnitudes.
std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".ei") == npos ? text + ".0" : text;
}

// `escape` returns the escape sequence for a character that is not printable ASCII, or an empty string to keep it.
template <typename Escape>
void print_quoted(std::string& out, std::string_view text, char quote, Escape escape) {
  const auto is_plain = [&](char byte) { return byte >= ' ' && byte <= '~' && byte != quote && byte != '\\'; };
  out += quote;
  while (true) {
    const size_t plain = std::ranges::find_if_not(text, is_plain) - text.begin();
    append(out, text.substr(0, plain));
    text.remove_prefix(plain);
    if (text.empty()) break;
    const std::string_view character = first_character(text);
    text.remove_prefix(character.size());
    if (const size_t common = std::string_view("\n\r\t\\'\"").find(character); common != npos) {
      out += {'\\', "nrt\\'\""[common]};
    } else {
      const std::string escaped = escape(code_point(character));
      out += escaped.empty() ? character : escaped;
    }
  }
  out += quote;
}

std::string python_escape(int32_t code) {
  if (is_printable(code)) return {};
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(int32_t code, bool ascii_only) {
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code >= ' ' && !ascii_only) return {};
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
}

void print_repr(std::string& out, const Value& value) {
  if (value.is(Kind::undefined)) return append(out, "Undefined");
  if (!value.is(Kind::string)) return print(out, value);
  const std::string_view text = value.text();
  if (value.string().markup) append(out, "Markup(");
  print_quoted(out, text, text.find('\'') != npos && text.find('"') == npos ? '"' : '\'', python_escape);
  if (value.string().markup) append(out, ")");
}

void print_sequence(std::string& out, const Value& value) {
  const bool tuple = value.is(Sequence::Type::tuple);
  const Items& items = value.sequence().items;
  append(out, tuple ? "(" : "[");
  for (const Value& item : items) {
    if (&item != items.data()) append(out, ", ");
    print_repr(out, item);
  }
  const char* tuple_closer = items.size() == 1 ? ",)" : ")";
  append(out, tuple ? tuple_closer : "]");
}

void print_dict(std::string& out, const Entries& entries) {
  append(out, "{");
  for (const auto& entry : entries) {
    if (&entry != entries.data()) append(out, ", ");
    print_repr(out, entry.first);
    append(out, ": ");
    print_repr(out, entry.second);
  }
  append(out, "}");
}

struct JsonWriter {
  const JsonStyle& style;
  std::string out;
  int level = 0;

  void write(const Value& value) {
    if (value.is(Kind::string)) {
      print_quoted(out, value.text(), '"', [&](int32_t code) { return json_escape(code, style.ascii_only); });
    } else if (value.is_list_or_tuple()) {
      write_container("[", value.sequence().items, "]");
    } else if (value.is(Kind::dict) && style.sort_keys) {
      Entries sorted = value.entries();
      std::ranges::stable_sort(sorted, less, &Entries::value_type::first);
      write_container("{", sorted, "}");
    } else if (value.is(Kind::dict)) {
      write_container("{", value.entries(), "}");
    } else {
      append(out, scalar(value));
    }
  }

  void write(const Entries::value_type& entry) {
    write(entry.first.is(Kind::string) ? entry.first : Value(scalar(entry.first)));
    append(out, style.key_separator.text());
    write(entry.second);
  }

  template <typename Members>
  void write_container(std::string_view open, const Members& members, std::string_view close) {
    append(out, open);
    ++level;
    for (const auto& member : members) {
      if (&member != members.data()) append(out, style.item_separator.text());
      start_line();
      write(member);
    }
    --level;
    if (!members.empty()) start_line();
    append(out, close);
  }

  void start_line() {
    if (!style.indent) return;
    append(out, "\n");
    for (int i = 0; i < level; ++i) append(out, style.indent->text());
  }

  static std::string scalar(const Value& value) {
    if (value.is(Kind::none)) return "null";
    if (value.is(Kind::boolean)) return value.truthy() ? "true" : "false";
    if (value.is(Kind::integer)) return std::to_string(value.integer());
    if (!value.is(Kind::real)) value.refuse("something that JSON can hold");
    if (std::isinf(value.real())) return value.real() > 0 ? "Infinity" : "-Infinity";
    return std::isnan(value.real()) ? "NaN" : float_text(value.real());
  }
};

}  // namespace

void print(std::string& out, const Value& value) {
  switch (value.kind()) {
    case Kind::undefined:
      return;
    case Kind::none:
      return append(out, "None");
    case Kind::boolean:
      return append(out, value.truthy() ? "True" : "False");
    case Kind::integer:
      return append(out, std::to_string(value.integer()));
    case Kind::real:
      return append(out, float_text(value.real()));
    case Kind::string:
      return append(out, value.text());
    case Kind::dict:
      return print_dict(out, value.entries());
    default:
      if (!value.is_list_or_tuple()) throw Error("printing a {} is not supported", value.type_name());
      return print_sequence(out, value);
  }
}

Value to_string(const Value& value) {
  if (value.is(Kind::string)) return value;
  std::string text;
  print(text, value);
  return text;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer{style};
  writer.write(value);
  return std::move(writer.out);
}

std::string repr(const Value& value) {
  std::string text;
  print_repr(text, value);
  return text;
}

}  // namespace braid::text::jinja
