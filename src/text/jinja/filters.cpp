#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace braid::text::jinja {
namespace {

// Text

template <Case first, Case rest>
Value recase(const Value& subject) {
  return change_case(to_string(subject).text(), first, rest);
}

// Unlike str.title, this starts a word only after a space, a dash or an opening bracket.
Value title(const Value& subject) {
  const Value source = to_string(subject);
  std::string text;
  std::string word;
  for (const std::string_view character : characters(source.text())) {
    word += character;
    if (is_space(code_point(character)) || character.find_first_of("-({[<") == 0) {
      text += change_case(word, Case::upper, Case::lower);
      word.clear();
    }
  }
  return text + change_case(word, Case::upper, Case::lower);
}

Value safe(const Value& subject) {
  String string = to_string(subject).string();
  string.markup = true;
  return string;
}

Value escape(const Value& subject) {
  const Value text = to_string(subject);
  return text.string().markup ? text : safe(escape_html(text.text()));
}

Value trim(const Value& subject, const Arguments& arguments) {
  const auto [set] = arguments.bind({{"chars", None{}}});
  const Value text = to_string(subject);
  return text.substring(strip(text.text(), Side::both, optional_text(set)));
}

Value replace_filter(const Value& subject, const Arguments& arguments) {
  const auto [from, to, limit] = arguments.bind({{"old"}, {"new"}, {"count", None{}}});
  return replace(to_string(subject).text(), to_string(from).text(), to_string(to).text(),
                 limit.is(Kind::none) ? -1 : limit.integer());
}

Value format(const Value& subject, const Arguments& arguments) {
  if (!arguments.named.empty() && !arguments.positional.empty())
    throw Error("'format' takes its arguments by position or by name, not both");
  return format_percent(to_string(subject).text(),
                        arguments.named.empty() ? Value(arguments.positional, Sequence::Type::tuple) : arguments.named);
}

Value center(const Value& subject, const Arguments& arguments) {
  return pad(to_string(subject).text(), arguments.bind({{"width", 80}})[0].integer(), 'c', " ");
}

Value truncate(const Value& subject, const Arguments& arguments) {
  const auto [length, mid_word, end, leeway] =
      arguments.bind({{"length", 255}, {"killwords", false}, {"end", "..."}, {"leeway", None{}}});
  if (less(length, end.length())) throw Error("'truncate' needs a length of at least its end's");
  if (!less(operate(Operator::add, length, leeway.is(Kind::none) ? 5 : leeway), subject.length())) return subject;
  const Value kept = get_slice(subject, None{}, length.integer() - static_cast<int64_t>(end.length()), None{});
  return operate(Operator::add,
                 mid_word.truthy() ? kept : kept.substring(kept.text().substr(0, kept.text().rfind(' '))), end);
}

Value wordcount(const Value& subject) {
  const Value text = to_string(subject);
  size_t words = 0;
  for (bool in_word = false; const std::string_view character : characters(text.text())) {
    const bool was_in_word = std::exchange(in_word, is_word_character(code_point(character)));
    words += in_word && !was_in_word ? 1 : 0;
  }
  return words;
}

Value indentation(const Value& width) {
  return width.is(Kind::string) ? width : operate(Operator::multiply, " ", width);
}

Value indent(const Value& subject, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind({{"width", 4}, {"first", false}, {"blank", false}});
  const Value margin = indentation(width);
  const std::string source = std::string(subject.text()) + "\n";
  const auto lines = split_lines(source);
  std::string text;
  for (const std::string_view& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) append(text, "\n");
    const bool is_indented = is_first ? first.truthy() : blank.truthy() || !line.empty();
    if (is_indented) append(text, margin.text());
    append(text, line);
  }
  return text;
}

// transformers replaces Jinja's own filter, which escapes HTML, with json.dumps.
Value tojson(const Value& subject, const Arguments& arguments) {
  const auto [ascii_only, width, separators, sort_keys] =
      arguments.bind({{"ensure_ascii", false}, {"indent", None{}}, {"separators", None{}}, {"sort_keys", false}});
  JsonStyle style{.ascii_only = ascii_only.truthy(), .sort_keys = sort_keys.truthy()};
  if (!width.is(Kind::none)) {
    style.indent = indentation(width);
    style.item_separator = ",";
  }
  if (!separators.is(Kind::none)) {
    style.item_separator = get_item(separators, 0);
    style.key_separator = get_item(separators, 1);
  }
  return to_json(subject, style);
}

// Numbers

template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Budget::spend_bytes(text.size());
  text = strip(text, Side::both);
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), number);
  return fault == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

std::optional<double> to_real(const Value& value) {
  if (value.is(Kind::string)) return parse_number<double>(value.text());
  return value.is_number() || value.is(Kind::undefined) ? std::optional(value.real()) : std::nullopt;
}

Value float_filter(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = arguments.bind({{"default", 0.0}});
  const std::optional<double> real = to_real(subject);
  return real ? *real : fallback;
}

Value int_filter(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = arguments.bind({{"default", 0}});
  if (subject.is_integral()) return subject.integer();
  if (subject.is(Kind::string)) {
    if (const auto exact = parse_number<int64_t>(subject.text())) return *exact;
  }
  const std::optional<double> real = to_real(subject);
  if (!real || !std::isfinite(*real)) return fallback;
  if (std::abs(*real) >= 0x1p63) throw Error("integers beyond 64 bits are not supported");
  return static_cast<int64_t>(*real);
}

Value absolute(const Value& subject) {
  return std::signbit(subject.real()) ? negate(subject) : operate(Operator::add, subject, 0);
}

Value round_filter(const Value& subject, const Arguments& arguments) {
  const auto [precision, method] = arguments.bind({{"precision", 0}, {"method", "common"}});
  const int64_t digits = precision.integer();
  if (digits < 0 || digits > 20) throw Error("rounding to {} digits is not supported", digits);
  const double scale = std::pow(10, digits);
  if (method == "ceil") return std::ceil(subject.real() * scale) / scale + 0.0;
  if (method == "floor") return std::floor(subject.real() * scale) / scale + 0.0;
  if (method != "common") throw Error("the rounding method must be common, ceil or floor");
  if (subject.is_integral()) return subject.integer();
  // Python rounds the exact decimal value, as printing does.
  return *parse_number<double>(fmt::format("{:.{}f}", subject.real(), digits));
}

// Collections

Value generator(Items items) {
  return {std::move(items), Sequence::Type::generator};
}

// Follows an attribute path such as "function.name" or "parts.0". A path of None gives the item itself.
Value follow_path(Value item, const Value& path) {
  if (path.is(Kind::none)) return item;
  if (!path.is(Kind::string)) return get_item(item, path);
  for (const std::string_view part : split(path.text(), ".", -1)) {
    const auto index = parse_number<size_t>(part);
    item = get_item(item, index ? Value(*index) : path.substring(part));
  }
  return item;
}

// Returns (key, item) pairs, with the key by which each item is sorted or deduplicated.
Entries with_sort_keys(const Items& items, const Value& path, const Value& case_sensitive) {
  Entries entries;
  for (const Value& item : items) {
    const Value key = follow_path(item, path);
    const bool folds = key.is(Kind::string) && !case_sensitive.truthy();
    entries.emplace_back(folds ? recase<Case::lower, Case::lower>(key) : key, item);
  }
  return entries;
}

Value sorted(Entries entries, bool descending) {
  std::ranges::stable_sort(entries, [&](const auto& a, const auto& b) {
    return a.first != b.first && (descending ? less(b.first, a.first) : less(a.first, b.first));
  });
  Items items;
  for (auto& entry : entries) items.push_back(std::move(entry.second));
  return items;
}

Value sort(const Value& subject, const Arguments& arguments) {
  const auto [descending, case_sensitive, path] =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", None{}}});
  if (!path.is(Kind::string) || find(path.text(), ",") == std::string_view::npos)
    return sorted(with_sort_keys(subject.iterate(), path, case_sensitive), descending.truthy());
  // The sort is stable, so sorting by the keys in reverse order gives the first key priority.
  Value items = subject;
  for (const std::string_view key : split(path.text(), ",", -1) | std::views::reverse)
    items = sorted(with_sort_keys(items.iterate(), path.substring(key), case_sensitive), descending.truthy());
  return items;
}

Value groupby(const Value& subject, const Arguments& arguments) {
  const auto [path, fallback, case_sensitive] =
      arguments.bind({{"attribute"}, {"default", None{}}, {"case_sensitive", false}});
  Items labelled;
  for (const Value& item : subject.iterate()) {
    const Value label = follow_path(item, path);
    labelled.emplace_back(Items{label.is(Kind::undefined) && !fallback.is(Kind::none) ? fallback : label, item});
  }
  const Entries in_order =
      with_sort_keys(sorted(with_sort_keys(labelled, 0, case_sensitive), false).iterate(), 0, case_sensitive);
  Items groups;
  for (auto next = in_order.begin(); next != in_order.end();) {
    const auto first = next;
    Items members;
    do {
      members.push_back(get_item(next->second, 1));
      ++next;
    } while (next != in_order.end() && next->first == first->first);
    groups.push_back(Value::group(get_item(first->second, 0), std::move(members)));
  }
  return groups;
}

Value batch(const Value& subject, const Arguments& arguments) {
  const auto [count, filler] = arguments.bind({{"linecount"}, {"fill_with", None{}}});
  if (count.integer() < 1) throw Error("a batch of fewer than one item is not supported");
  check_item_count(count.integer());
  const Items items = subject.iterate();
  Items batches;
  for (int64_t first = 0; first < std::ssize(items); first += count.integer()) {
    Items chunk(items.begin() + first, items.begin() + std::min(first + count.integer(), std::ssize(items)));
    if (!filler.is(Kind::none)) chunk.resize(count.integer(), filler);
    batches.emplace_back(std::move(chunk));
  }
  return generator(std::move(batches));
}

Value slice(const Value& subject, const Arguments& arguments) {
  const auto [slices, filler] = arguments.bind({{"slices"}, {"fill_with", None{}}});
  const int64_t count = slices.integer();
  if (count < 1) throw Error("'slice' needs at least one slice");
  const Items items = subject.iterate();
  const int64_t longer = std::ssize(items) % count;
  Items columns;
  for (auto next = items.begin(); std::ssize(columns) < count; check_item_count(columns.size())) {
    const bool is_longer = std::ssize(columns) < longer;
    const auto first = next;
    next += std::ssize(items) / count + (is_longer ? 1 : 0);
    Items chunk(first, next);
    if (!filler.is(Kind::none) && !is_longer) chunk.push_back(filler);
    columns.emplace_back(std::move(chunk));
  }
  return generator(std::move(columns));
}

// Unlike `subject.name`, this never falls back to a dict's item.
Value attr(const Value& subject, const Arguments& arguments) {
  const Value name = arguments.only("name");
  if (!subject.is(Kind::dict)) return get_attribute(subject, name);
  return bind_method(subject, name).value_or(Undefined{name.string()});
}

Value dictsort(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, by, descending] =
      arguments.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (by != "key" && by != "value") throw Error("a dict is sorted by key or by value");
  return sorted(with_sort_keys(pairs(subject), by == "key" ? 0 : 1, case_sensitive), descending.truthy());
}

Value unique(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind({{"case_sensitive", false}, {"attribute", None{}}});
  Items seen;
  Items items;
  for (const auto& [key, item] : with_sort_keys(subject.iterate(), path, case_sensitive)) {
    if (std::find(seen.begin(), seen.end(), key) != seen.end()) continue;
    seen.push_back(key);
    items.push_back(item);
  }
  return generator(std::move(items));
}

template <bool largest>
Value extreme(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind({{"case_sensitive", false}, {"attribute", None{}}});
  return get_item(sorted(with_sort_keys(subject.iterate(), path, case_sensitive), largest), 0);
}

Value sum(const Value& subject, const Arguments& arguments) {
  auto [path, total] = arguments.bind({{"attribute", None{}}, {"start", 0}});
  for (const Value& item : subject.iterate()) total = operate(Operator::add, total, follow_path(item, path));
  return total;
}

Value join(const Value& subject, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind({{"d", ""}, {"attribute", None{}}});
  const Items items = subject.iterate();
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) print(text, separator);
    print(text, follow_path(item, path));
  }
  return text;
}

// Returns the arguments after the first `count`, which a filter forwards to the filter or test that it names.
Arguments arguments_after(const Arguments& arguments, size_t count) {
  if (arguments.positional.size() < count) throw Error("'{}' needs the name of an attribute", arguments.callee);
  Budget::spend(arguments.positional.size() + arguments.named.size());
  return {{arguments.positional.begin() + count, arguments.positional.end()}, arguments.named, arguments.callee};
}

Value map(const Value& subject, const Arguments& arguments) {
  Items items = subject.truthy() ? subject.iterate() : Items{};
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind({{"attribute"}, {"default", None{}}});
    for (Value& item : items) {
      item = follow_path(item, path);
      if (item.is(Kind::undefined) && !fallback.is(Kind::none)) item = fallback;
    }
  } else {
    // Each `map` that names another `map` recurses, so the number of arguments bounds the stack depth.
    if (arguments.positional.size() > kMaxSyntaxDepth) throw Error("too many arguments for the filter 'map'");
    const Arguments rest = arguments_after(arguments, 1);
    for (Value& item : items) item = apply_filter(arguments.positional[0].text(), item, rest);
  }
  return generator(std::move(items));
}

template <bool by_attribute, bool wanted>
Value select(const Value& subject, const Arguments& arguments) {
  const Arguments test = arguments_after(arguments, by_attribute ? 1 : 0);
  const Arguments rest = arguments_after(test, test.positional.empty() ? 0 : 1);
  Items items = subject.truthy() ? subject.iterate() : Items{};
  std::erase_if(items, [&](const Value& item) {
    const Value tested = by_attribute ? follow_path(item, arguments.positional[0]) : item;
    return wanted != (test.positional.empty() ? tested.truthy() : apply_test(test.positional[0].text(), tested, rest));
  });
  return generator(std::move(items));
}

Value length(const Value& subject) {
  return subject.length();
}

Value list(const Value& subject) {
  return subject.iterate();
}

template <int index>
Value pick(const Value& subject) {
  return get_item(subject.is(Kind::string) || subject.is_list_or_tuple() ? subject : list(subject), index);
}

Value reverse(const Value& subject) {
  if (subject.is(Kind::string)) return get_slice(subject, None{}, None{}, -1);
  Items items = subject.iterate();
  std::ranges::reverse(items);
  return subject.is(Sequence::Type::generator) ? Value(std::move(items)) : generator(std::move(items));
}

Value items(const Value& subject) {
  return generator(subject.is(Kind::undefined) ? Items{} : pairs(subject));
}

Value default_filter(const Value& subject, const Arguments& arguments) {
  const auto [fallback, when_false] = arguments.bind({{"default_value", ""}, {"boolean", false}});
  return subject.is(Kind::undefined) || (when_false.truthy() && !subject.truthy()) ? fallback : subject;
}

const std::unordered_map<std::string_view, Value (*)(const Value&, const Arguments&)> kFilters = {
    {"abs", no_arguments<absolute>},
    {"attr", attr},
    {"batch", batch},
    {"capitalize", no_arguments<recase<Case::title, Case::lower>>},
    {"center", center},
    {"count", no_arguments<length>},
    {"d", default_filter},
    {"default", default_filter},
    {"dictsort", dictsort},
    {"e", no_arguments<escape>},
    {"escape", no_arguments<escape>},
    {"first", no_arguments<pick<0>>},
    {"float", float_filter},
    {"format", format},
    {"groupby", groupby},
    {"indent", indent},
    {"int", int_filter},
    {"items", no_arguments<items>},
    {"join", join},
    {"last", no_arguments<pick<-1>>},
    {"length", no_arguments<length>},
    {"list", no_arguments<list>},
    {"lower", no_arguments<recase<Case::lower, Case::lower>>},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", select<false, false>},
    {"rejectattr", select<true, false>},
    {"replace", replace_filter},
    {"reverse", no_arguments<reverse>},
    {"round", round_filter},
    {"safe", no_arguments<safe>},
    {"select", select<false, true>},
    {"selectattr", select<true, true>},
    {"slice", slice},
    {"sort", sort},
    {"string", no_arguments<to_string>},
    {"sum", sum},
    {"title", no_arguments<title>},
    {"tojson", tojson},
    {"trim", trim},
    {"truncate", truncate},
    {"unique", unique},
    {"upper", no_arguments<recase<Case::upper, Case::upper>>},
    {"wordcount", no_arguments<wordcount>},
};

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  const auto filter = kFilters.find(name);
  if (filter == kFilters.end()) throw Error("the filter '{:.80}' is not supported", name);
  return filter->second(subject, arguments);
}

}  // namespace braid::text::jinja
