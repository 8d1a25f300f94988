#pragma once

#include <forward_list>
#include <optional>
#include <string_view>

#include "text/jinja/arguments.h"

// What a template can call by name. Nothing here reaches outside the values that it is given.
namespace braid::text::jinja {

// `subject | name(arguments)` and `subject is name(arguments)`. An unknown name is an error only when it is reached,
// as templates keep branches for inputs that they may never get.
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);

// Nothing where Python's type has no such method.
std::optional<Value> bind_method(const Value& object, const Value& name);

// Holds the objects that can change, for as long as a rendering lasts.
using Namespaces = std::forward_list<Namespace>;

std::optional<Value> find_global(std::string_view name, Namespaces& namespaces);

}  // namespace braid::text::jinja
