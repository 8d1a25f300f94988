#include "text/jinja/arguments.h"

#include <algorithm>

#include "text/jinja/error.h"

namespace braid::text::jinja {

void Arguments::add_named(const Value& name, const Value& value) {
  if (!name.is(Kind::string)) name.refuse("the name of an argument");
  if (lookup(named, name)) throw Error("the argument '{:.80}' is given twice", name.text());
  named.emplace_back(name, value);
}

void Arguments::bind(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    throw Error("'{}' takes at most {} arguments, and was given {}", callee, parameters.size(), positional.size());
  }
  const auto by_name = parameters.subspan(positional.size());
  for (const auto& [name, value] : named) {
    if (std::ranges::find(by_name, name.text(), &Parameter::name) == by_name.end()) {
      throw Error("'{}' does not expect the argument '{:.80}'", callee, name.text());
    }
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, fallback] = parameters[i];
    const Value* given = i < positional.size() ? &positional[i] : lookup(named, Value::borrow(name));
    if (!given && !fallback) throw Error("'{}' needs the argument '{}'", callee, name);
    values[i] = given ? *given : *fallback;
  }
}

std::optional<std::string_view> optional_text(const Value& value) {
  return value.is(Kind::none) ? std::nullopt : std::optional(value.text());
}

}  // namespace braid::text::jinja
