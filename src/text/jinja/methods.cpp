#include <algorithm>
#include <unordered_map>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/limits.h"
#include "text/jinja/strings.h"

namespace braid::text::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

using Method = Value (*)(const Value& self, const Arguments& arguments);

Value substrings(const Value& whole, const std::vector<std::string_view>& parts) {
  Items items;
  for (const std::string_view part : parts) items.push_back(whole.substring(part));
  return items;
}

template <Side side>
Value strip_method(const Value& self, const Arguments& arguments) {
  const auto [set] = arguments.bind({{"chars", None{}}});
  return self.substring(strip(self.text(), side, optional_text(set)));
}

template <Side side>
bool has_affix(std::string_view text, std::string_view affix) {
  Budget::spend_bytes(affix.size());
  return side == Side::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side side>
Value affix_method(const Value& self, const Arguments& arguments) {
  const auto [affixes, start, end] = arguments.bind({{"affix"}, {"start", None{}}, {"end", None{}}});
  const Value part = arguments.positional.size() > 1 ? get_slice(self, start, end, None{}) : self;
  if (!affixes.is(Sequence::Type::tuple)) return has_affix<side>(part.text(), affixes.text());
  return std::ranges::any_of(affixes.sequence().items,
                             [&](const Value& affix) { return has_affix<side>(part.text(), affix.text()); });
}

template <Side side>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const Value affix = arguments.only("affix");
  const size_t size = has_affix<side>(self.text(), affix.text()) ? affix.text().size() : 0;
  return self.substring(self.text().substr(side == Side::left ? size : 0, self.text().size() - size));
}

Value reversed(const Value& value) {
  return get_slice(value, None{}, None{}, -1);
}

Value split_method(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind({{"sep", None{}}, {"maxsplit", -1}});
  return substrings(self, split(self.text(), optional_text(separator), limit.integer()));
}

Value rsplit_method(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind({{"sep", None{}}, {"maxsplit", -1}});
  const Arguments mirrored{{separator.is(Kind::none) ? separator : reversed(separator), limit}};
  Items pieces = reversed(split_method(reversed(self), mirrored)).iterate();
  for (Value& piece : pieces) piece = reversed(piece);
  return pieces;
}

Value splitlines(const Value& self) {
  return substrings(self, split_lines(self.text()));
}

Value partition(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.only("sep");
  const auto parts = split(self.text(), separator.text(), 1);
  if (parts.size() == 1) return {Items{self, "", ""}, Sequence::Type::tuple};
  return {Items{self.substring(parts[0]), separator, self.substring(parts[1])}, Sequence::Type::tuple};
}

Value rpartition(const Value& self, const Arguments& arguments) {
  Items parts = reversed(partition(reversed(self), {{reversed(arguments.only("sep"))}})).iterate();
  for (Value& part : parts) part = reversed(part);
  return {std::move(parts), Sequence::Type::tuple};
}

template <char align>
Value justify(const Value& self, const Arguments& arguments) {
  const auto [width, fill] = arguments.bind({{"width"}, {"fillchar", " "}});
  if (fill.length() != 1) throw Error("the fill must be one character");
  return pad(self.text(), width.integer(), align, fill.text());
}

Value zfill(const Value& self, const Arguments& arguments) {
  return pad(self.text(), arguments.only("width").integer(), '=', "0");
}

Value is_ascii(const Value& self) {
  Budget::spend_bytes(self.text().size());
  return std::ranges::all_of(self.text(), [](unsigned char byte) { return byte < 0x80; });
}

Value find_method(const Value& self, const Arguments& arguments) {
  const auto [needle, start] = arguments.bind({{"sub"}, {"start", 0}});
  const size_t from = self.text().size() - get_slice(self, start, None{}, None{}).text().size();
  const size_t offset = find(self.text(), needle.text(), from);
  return offset == npos ? Value(-1) : count_characters(self.text().substr(0, offset));
}

Value rfind_method(const Value& self, const Arguments& arguments) {
  const Value needle = arguments.only("sub");
  const int64_t from_end = find_method(reversed(self), {{reversed(needle)}}).integer();
  return from_end < 0 ? Value(-1) : self.length() - needle.length() - static_cast<size_t>(from_end);
}

template <Method search>
Value index_in_string(const Value& self, const Arguments& arguments) {
  Value index = search(self, arguments);
  if (index.integer() < 0) throw Error("the substring is not in the string");
  return index;
}

Value count_in_string(const Value& self, const Arguments& arguments) {
  const Value needle = arguments.only("sub");
  return needle.text().empty() ? self.length() + 1 : split(self.text(), needle.text(), -1).size() - 1;
}

Value replace_method(const Value& self, const Arguments& arguments) {
  const auto [from, to, limit] = arguments.bind({{"old"}, {"new"}, {"count", -1}});
  return replace(self.text(), from.text(), to.text(), limit.integer());
}

Value join(const Value& self, const Arguments& arguments) {
  const Items items = arguments.only("iterable").iterate();
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) append(text, self.text());
    append(text, item.text());
  }
  return text;
}

Value format(const Value& self, const Arguments& arguments) {
  return format_braces(self.text(), arguments);
}

template <Case first, Case rest>
Value recase(const Value& self) {
  return change_case(self.text(), first, rest);
}

// A word is a run of characters that have a case.
Value title(const Value& self) {
  std::string text;
  std::string word;
  for (const std::string_view character : characters(self.text())) {
    word += character;
    if (case_of(code_point(character))) continue;
    text += change_case(word, Case::title, Case::lower);
    word.clear();
  }
  return text + change_case(word, Case::title, Case::lower);
}

template <bool (*... classes)(int32_t)>
Value consists_of(const Value& self) {
  const auto belongs = [](std::string_view character) { return (classes(code_point(character)) || ...); };
  return self.truthy() && std::ranges::all_of(characters(self.text()), belongs);
}

template <Case wanted>
Value is_in_case(const Value& self) {
  bool any = false;
  for (const std::string_view character : characters(self.text())) {
    const std::optional<Case> found = case_of(code_point(character));
    if (found && found != wanted) return false;
    any = any || found;
  }
  return any;
}

Value count_in_list(const Value& self, const Arguments& arguments) {
  const Items& items = self.sequence().items;
  return static_cast<size_t>(std::count(items.begin(), items.end(), arguments.only("value")));
}

Value index_in_list(const Value& self, const Arguments& arguments) {
  const Items& items = self.sequence().items;
  const auto match = std::find(items.begin(), items.end(), arguments.only("value"));
  if (match == items.end()) throw Error("the value is not in the list");
  return static_cast<size_t>(match - items.begin());
}

Value copy(const Value& self) {
  return self;
}

Value get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind({{"key"}, {"default", None{}}});
  const Value* value = lookup(self.entries(), key);
  return value ? *value : fallback;
}

Value keys(const Value& self) {
  return {self.iterate(), Sequence::Type::view};
}

Value values(const Value& self) {
  Items items;
  for (const auto& entry : self.entries()) items.push_back(entry.second);
  return {std::move(items), Sequence::Type::view};
}

Value items(const Value& self) {
  return {pairs(self), Sequence::Type::view};
}

Value cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) throw Error("there is nothing to cycle through");
  return arguments.positional[self.loop().index % arguments.positional.size()];
}

Value changed(const Value& self, const Arguments& arguments) {
  const Value now(arguments.positional, Sequence::Type::tuple);
  const Value previous = std::exchange(self.loop().last_changed, now);
  return previous != now;
}

struct MethodTable {
  std::unordered_map<std::string_view, Method> implemented;
  std::vector<std::string_view> unsupported;  // defined, as in Python, but an error when called
  std::vector<std::string_view> mutating;     // the sandbox makes these undefined, even where an item has the name
};

const MethodTable kStringMethods = {
    {
        {"capitalize", no_arguments<recase<Case::title, Case::lower>>},
        {"center", justify<'c'>},
        {"count", count_in_string},
        {"endswith", affix_method<Side::right>},
        {"find", find_method},
        {"format", format},
        {"index", index_in_string<find_method>},
        {"isalnum", no_arguments<consists_of<is_letter, is_digit>>},
        {"isalpha", no_arguments<consists_of<is_letter>>},
        {"isascii", no_arguments<is_ascii>},
        {"isdecimal", no_arguments<consists_of<is_digit>>},
        {"isdigit", no_arguments<consists_of<is_digit>>},
        {"islower", no_arguments<is_in_case<Case::lower>>},
        {"isspace", no_arguments<consists_of<is_space>>},
        {"isupper", no_arguments<is_in_case<Case::upper>>},
        {"join", join},
        {"ljust", justify<'<'>},
        {"lower", no_arguments<recase<Case::lower, Case::lower>>},
        {"lstrip", strip_method<Side::left>},
        {"partition", partition},
        {"removeprefix", remove_affix<Side::left>},
        {"removesuffix", remove_affix<Side::right>},
        {"replace", replace_method},
        {"rfind", rfind_method},
        {"rindex", index_in_string<rfind_method>},
        {"rjust", justify<'>'>},
        {"rpartition", rpartition},
        {"rsplit", rsplit_method},
        {"rstrip", strip_method<Side::right>},
        {"split", split_method},
        {"splitlines", no_arguments<splitlines>},
        {"startswith", affix_method<Side::left>},
        {"strip", strip_method<Side::both>},
        {"title", no_arguments<title>},
        {"upper", no_arguments<recase<Case::upper, Case::upper>>},
        {"zfill", zfill},
    },
    {"casefold", "encode", "expandtabs", "format_map", "isidentifier", "isnumeric", "isprintable", "istitle",
     "maketrans", "swapcase", "translate"},
};

const MethodTable kListMethods = {
    {{"copy", no_arguments<copy>}, {"count", count_in_list}, {"index", index_in_list}},
};

const MethodTable kDictMethods = {
    {
        {"copy", no_arguments<copy>},
        {"get", get},
        {"items", no_arguments<items>},
        {"keys", no_arguments<keys>},
        {"values", no_arguments<values>},
    },
    {"fromkeys"},
    {"clear", "pop", "popitem", "setdefault", "update"},
};

const MethodTable kLoopMethods = {{{"changed", changed}, {"cycle", cycle}}};

const MethodTable* methods_of(const Value& object) {
  if (object.is(Kind::dict)) return &kDictMethods;
  if (object.is(Kind::string)) return &kStringMethods;
  if (object.is(Kind::loop)) return &kLoopMethods;
  return object.is_list_or_tuple() ? &kListMethods : nullptr;
}

}  // namespace

std::optional<Value> bind_method(const Value& object, const Value& name) {
  const MethodTable* table = methods_of(object);
  if (!table) return std::nullopt;
  Budget::spend_bytes(name.text().size());
  if (const auto method = table->implemented.find(name.text()); method != table->implemented.end()) {
    const auto bound = [object, call = method->second](const Arguments& arguments) { return call(object, arguments); };
    return Function{bound, object.depth()};
  }
  if (std::ranges::count(table->unsupported, name.text()) > 0) {
    return Function{
        [name](const Arguments&) -> Value { throw Error("the method '{}' is not supported", name.text()); }};
  }
  if (std::ranges::count(table->mutating, name.text()) > 0) return Undefined{name.string()};
  return std::nullopt;
}

}  // namespace braid::text::jinja
