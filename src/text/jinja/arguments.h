#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "text/jinja/value.h"

namespace braid::text::jinja {

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;  // the default value; the parameter is required if there is none
};

// The arguments of one call.
struct Arguments {
  Items positional;
  Entries named;
  std::string_view callee;  // the name used in the template, for error messages

  void add_named(const Value& name, const Value& value);

  // Binds the arguments to parameters as Python does. For example:
  //   auto [width, first] = arguments.bind({{"width", 4}, {"first", false}});
  template <size_t N>
  std::array<Value, N> bind(const Parameter (&parameters)[N]) const {
    std::array<Value, N> values;
    bind(parameters, values);
    return values;
  }

  Value only(std::string_view name) const { return bind({{name}})[0]; }
  void expect_none() const { bind({}, {}); }

 private:
  void bind(std::span<const Parameter> parameters, std::span<Value> values) const;
};

// Adapts a function of the subject alone into a filter or method that takes no arguments.
template <Value (*function)(const Value&)>
Value no_arguments(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return function(subject);
}

// Returns nullopt for Python's None, which is the default of optional string parameters.
std::optional<std::string_view> optional_text(const Value& value);

}  // namespace braid::text::jinja
