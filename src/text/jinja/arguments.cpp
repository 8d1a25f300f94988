#include "text/jinja/arguments.h"

#include <algorithm>

#include "text/jinja/error.h"

namespace braid::jinja {

void Arguments::bind(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    throw Error("expected at most {} arguments, found {}", parameters.size(), positional.size());
  }
  const auto by_name = parameters.subspan(positional.size());
  for (const auto& [name, value] : named) {
    if (std::ranges::find(by_name, name.text(), &Parameter::name) == by_name.end()) {
      throw Error("unexpected argument '{}'", name.text());
    }
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, fallback] = parameters[i];
    const Value* given = i < positional.size() ? &positional[i] : lookup(named, Value::borrow(name));
    if (!given && !fallback) throw Error("the argument '{}' is missing", name);
    values[i] = given ? *given : *fallback;
  }
}

std::optional<std::string_view> optional_text(const Value& value) {
  return value.is(Kind::none) ? std::nullopt : std::optional(value.text());
}

}  // namespace braid::jinja
