#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "text/jinja/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/strings.h"

namespace braid::text::jinja {
namespace {

// Depth is limited because printing, comparing and destroying a value each recurse once per level.
int depth_around(int inner) {
  if (inner >= kMaxValueDepth) throw Error("makes a value nested more than {} levels deep", kMaxValueDepth);
  return inner + 1;
}

bool equal_dicts(const Entries& left, const Entries& right) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const auto& entry) {
           const Value* match = lookup(right, entry.first);
           return match && *match == entry.second;
         });
}

}  // namespace

Value::Value(std::string text) {
  check_text_size(text.size());
  Budget::spend_bytes(text.capacity());
  auto owner = std::make_shared<const std::string>(std::move(text));
  data_ = String{*owner, std::move(owner)};
}

Value::Value(Items items, Sequence::Type type) {
  check_item_count(items.size());
  Budget::spend(1 + items.size());
  int inner = 0;
  for (const Value& item : items) inner = std::max(inner, item.depth());
  data_ = std::make_shared<const Sequence>(type, std::move(items), depth_around(inner));
}

Value Value::group(Value grouper, Items members) {
  Value value(Items{std::move(grouper), std::move(members)}, Sequence::Type::tuple);
  Sequence named = value.sequence();
  named.is_group = true;
  value.data_ = std::make_shared<const Sequence>(std::move(named));
  return value;
}

Value::Value(Entries entries) {
  Budget::spend(1 + 2 * entries.size());
  int inner = 0;
  for (const auto& [key, value] : entries) inner = std::max({inner, key.depth(), value.depth()});
  data_ = std::make_shared<const Dict>(std::move(entries), depth_around(inner));
}

Value::Value(Function function) : data_(std::make_shared<const Function>(std::move(function))) {}

Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value& Value::operator=(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

std::string_view Value::type_name() const {
  static constexpr std::array kKinds{"undefined", "none", "bool",     "int",       "float", "str",
                                     "sequence",  "dict", "function", "namespace", "loop"};
  static constexpr std::array kSequences{"list", "tuple", "range", "dict view", "generator"};
  return is(Kind::sequence) ? kSequences[static_cast<size_t>(sequence().type)] : kKinds[data_.index()];
}

int Value::depth() const {
  if (is(Kind::sequence)) return sequence().depth;
  if (is(Kind::dict)) return std::get<std::shared_ptr<const Dict>>(data_)->depth;
  return is(Kind::function) ? function().depth : 0;
}

void Value::refuse_undefined_name() const {
  const auto* undefined = std::get_if<Undefined>(&data_);
  if (undefined && !undefined->name.view.empty()) throw Error("'{:.80}' is undefined", undefined->name.view);
}

void Value::refuse(std::string_view wanted) const {
  refuse_undefined_name();
  throw Error("expected {}, found {}", wanted, type_name());
}

template <typename T>
const T& Value::get(std::string_view wanted) const {
  const T* held = std::get_if<T>(&data_);
  if (!held) refuse(wanted);
  return *held;
}

int64_t Value::integer() const {
  return is(Kind::boolean) ? std::get<bool>(data_) : get<int64_t>("an integer");
}

double Value::real() const {
  return is_integral() ? static_cast<double>(integer()) : get<double>("a number");
}

const String& Value::string() const {
  return get<String>("a string");
}

const Sequence& Value::sequence() const {
  return *get<std::shared_ptr<const Sequence>>("a list");
}

const Entries& Value::entries() const {
  return get<std::shared_ptr<const Dict>>("a dict")->entries;
}

const Function& Value::function() const {
  return *get<std::shared_ptr<const Function>>("a function");
}

Namespace& Value::name_space() const {
  return *get<Namespace*>("a namespace");
}

Loop& Value::loop() const {
  return *get<Loop*>("a loop");
}

bool Value::truthy() const {
  switch (kind()) {
    case Kind::undefined:
    case Kind::none:
      return false;
    case Kind::boolean:
    case Kind::integer:
    case Kind::real:
      return real() != 0;
    case Kind::string:
      return !text().empty();
    case Kind::sequence:
      return is(Sequence::Type::generator) || !sequence().items.empty();
    case Kind::dict:
      return !entries().empty();
    default:
      return true;
  }
}

size_t Value::length() const {
  if (is(Kind::undefined)) return 0;
  if (is(Kind::string)) return count_characters(text());
  if (is(Kind::dict)) return entries().size();
  if (!is(Kind::sequence) || is(Sequence::Type::generator)) refuse("something with a length");
  return sequence().items.size();
}

Items Value::iterate() const {
  Items items;
  if (is(Kind::sequence)) {
    // In Python, a second iteration over a generator depends on how far the first one got, so it is rejected.
    if (is(Sequence::Type::generator)) {
      if (sequence().consumed) throw Error("reading a generator twice is not supported; pass it through `list` first");
      sequence().consumed = true;
    }
    items = sequence().items;
  } else if (is(Kind::dict)) {
    for (const auto& entry : entries()) items.push_back(entry.first);
  } else if (is(Kind::string)) {
    for (const std::string_view character : characters(text())) items.push_back(String{character, string().owner});
  } else if (!is(Kind::undefined)) {
    refuse("something to iterate over");
  }
  Budget::spend(items.size());
  return items;
}

bool Value::operator==(const Value& other) const {
  if (is(Kind::string) && other.is(Kind::string)) {
    Budget::spend_bytes(text().size() == other.text().size() ? text().size() : 0);
    return text() == other.text();
  }
  Budget::spend(1);
  if (is_integral() && other.is_integral()) return integer() == other.integer();
  if (is_number() && other.is_number()) return real() == other.real();
  if (kind() != other.kind()) return false;
  if (is(Kind::undefined) || is_same_object(other)) return true;
  if (is(Kind::dict)) return equal_dicts(entries(), other.entries());
  return is(Kind::sequence) && other.is(sequence().type) && sequence().items == other.sequence().items;
}

bool Value::is_same_object(const Value& other) const {
  if (kind() != other.kind()) return false;
  switch (kind()) {
    case Kind::undefined:
      return false;
    case Kind::none:
      return true;
    case Kind::sequence:
      return &sequence() == &other.sequence();
    case Kind::dict:
      return &entries() == &other.entries();
    case Kind::function:
      return &function() == &other.function();
    case Kind::name_space:
      return &name_space() == &other.name_space();
    case Kind::loop:
      return &loop() == &other.loop();
    default:
      return *this == other;
  }
}

bool Loop::has(size_t position) {
  while (position >= items.size()) {
    if (!fetch || !fetch()) return false;
  }
  return true;
}

const Value* lookup(const Entries& entries, const Value& key) {
  const auto entry = std::ranges::find_if(entries, [&](const auto& candidate) { return candidate.first == key; });
  return entry == entries.end() ? nullptr : &entry->second;
}

void assign(Entries& entries, const Value& key, Value value) {
  const auto entry = std::ranges::find_if(entries, [&](const auto& candidate) { return candidate.first == key; });
  if (entry == entries.end()) {
    entries.emplace_back(key, std::move(value));
  } else {
    entry->second = std::move(value);
  }
}

Items pairs(const Value& dict) {
  Items items;
  for (const auto& [key, value] : dict.entries()) items.emplace_back(Items{key, value}, Sequence::Type::tuple);
  return items;
}

}  // namespace braid::text::jinja
