#pragma once

#include <stdexcept>
#include <utility>

#include <fmt/format.h>

namespace braid::text::jinja {

// An error in a template. Code that sees only values throws it without a line number, and the evaluator adds one.
struct Error : std::runtime_error {
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}

  Error at(int where) && {
    line = where;
    return std::move(*this);
  }

  int line = 0;
};

}  // namespace braid::text::jinja
