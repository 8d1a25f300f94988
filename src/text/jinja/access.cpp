#include "text/jinja/access.h"

#include <algorithm>
#include <optional>

#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/strings.h"

namespace braid::text::jinja {
namespace {

bool is_indexable(const Value& value) {
  return value.is(Kind::string) || value.is_list_or_tuple() || value.is(Sequence::Type::range);
}

Value missing(const Value& key) {
  return Undefined{key.is(Kind::string) ? key.string() : String{}};
}

// Returns the characters [first, first + count), which must be within the text.
std::string_view character_range(std::string_view text, int64_t first, int64_t count) {
  Budget::spend((first + count) / 8);
  for (; first > 0; --first) text.remove_prefix(first_character(text).size());
  size_t end = 0;
  for (; count > 0; --count) end += first_character(text.substr(end)).size();
  return text.substr(0, end);
}

size_t length_of(Loop& loop) {
  loop.has(SIZE_MAX);
  return loop.items.size();
}

std::optional<Value> loop_attribute(Loop& loop, std::string_view name) {
  if (name == "index0") return loop.index;
  if (name == "index") return loop.index + 1;
  if (name == "first") return loop.index == 0;
  if (name == "last") return !loop.has(loop.index + 1);
  if (name == "length") return length_of(loop);
  if (name == "revindex") return length_of(loop) - loop.index;
  if (name == "revindex0") return length_of(loop) - loop.index - 1;
  if (name == "previtem" && loop.index > 0) return loop.items[loop.index - 1];
  if (name == "nextitem" && loop.has(loop.index + 1)) return loop.items[loop.index + 1];
  if (name == "depth") return loop.depth + 1;
  if (name == "depth0") return loop.depth;
  return std::nullopt;
}

std::optional<Value> find_attribute(const Value& object, const Value& name) {
  if (object.is(Kind::name_space)) {
    if (const Value* attribute = lookup(object.name_space().attributes, name)) return *attribute;
  } else if (object.is(Kind::loop)) {
    if (auto attribute = loop_attribute(object.loop(), name.text())) return attribute;
  } else if (object.is(Kind::sequence) && object.sequence().is_group && (name == "grouper" || name == "list")) {
    return object.sequence().items[name == "grouper" ? 0 : 1];
  }
  return bind_method(object, name);
}

std::optional<Value> find_item(const Value& object, const Value& key) {
  if (object.is(Kind::undefined)) object.refuse("something with items");
  if (object.is(Kind::dict)) {
    if (const Value* item = lookup(object.entries(), key)) return *item;
  } else if (key.is_integral() && is_indexable(object)) {
    const auto size = static_cast<int64_t>(object.length());
    const int64_t index = key.integer() < 0 ? key.integer() + size : key.integer();
    if (index < 0 || index >= size) return std::nullopt;
    if (object.is(Kind::string)) return object.substring(character_range(object.text(), index, 1));
    return object.sequence().items[index];
  }
  return std::nullopt;
}

}  // namespace

Value get_attribute(const Value& object, const Value& name) {
  std::optional<Value> found = find_attribute(object, name);
  if (!found) found = find_item(object, name);
  return found ? std::move(*found) : missing(name);
}

Value get_item(const Value& object, const Value& key) {
  std::optional<Value> found = find_item(object, key);
  if (!found && key.is(Kind::string)) found = find_attribute(object, key);
  return found ? std::move(*found) : missing(key);
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexable(object)) object.refuse("a string or list to slice");
  const auto size = static_cast<int64_t>(object.length());
  const int64_t stride = step.is(Kind::none) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) throw Error("a slice's step cannot be zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto position = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Kind::none)) return fallback;
    return std::clamp(bound.integer() < 0 ? bound.integer() + size : bound.integer(), lowest, highest);
  };
  const int64_t first = position(start, stride > 0 ? lowest : highest);
  const int64_t end = position(stop, stride > 0 ? highest : lowest);
  const auto pick = [&](const auto& from, auto&& take) {
    for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride) take(from[i]);
  };

  if (!object.is(Kind::string)) {
    Items items;
    pick(object.sequence().items, [&](const Value& item) { items.push_back(item); });
    return {std::move(items), object.sequence().type};
  }
  if (stride == 1) return object.substring(character_range(object.text(), first, std::max(first, end) - first));
  std::string text;
  pick(characters(object.text()), [&](std::string_view character) { text += character; });
  return text;
}

}  // namespace braid::text::jinja
