#pragma once

#include <forward_list>
#include <optional>
#include <string_view>

#include "text/jinja/arguments.h"

// The filters, tests, methods and globals that a template can call. They access only the values passed to them.
namespace braid::text::jinja {

// Evaluate `subject | name(arguments)` and `subject is name(arguments)`. An unknown name is an error only when it is
// evaluated, because templates have branches for inputs that they may never get.
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);

// Returns the method bound to `object`, or nullopt if the Python type has no such method.
std::optional<Value> bind_method(const Value& object, const Value& name);

// Owns the mutable namespace objects for the duration of one rendering.
using Namespaces = std::forward_list<Namespace>;

std::optional<Value> find_global(std::string_view name, Namespaces& namespaces);

}  // namespace braid::text::jinja
