#pragma once

#include <optional>

#include "base/error.h"
#include "base/json.h"

namespace braid::inference {

class FieldError : public InputError {
 public:
  FieldError(std::string_view name, std::string_view cause) : InputError("{}: {}", name, cause), field(name) {}

  std::string field;
};

// Reads a JSON object that comes from a program, and so strictly. Null is the same as missing.
class Fields {
 public:
  // It must outlive this.
  explicit Fields(const Json& object) : object_(object) {}

  const Json* find(std::string_view name);
  std::optional<bool> flag(std::string_view name);
  std::optional<std::string> text(std::string_view name);
  std::optional<double> number(std::string_view name, double least, double most);
  std::optional<int64_t> integer(std::string_view name, int64_t least, int64_t most);

  [[noreturn]] void refuse(std::string_view name, std::string_view expected) const;
  // A field that nothing has asked for would have no effect.
  void refuse_others() const;

 private:
  const Json& object_;
  std::vector<std::string> asked_;
};

}  // namespace braid::inference
