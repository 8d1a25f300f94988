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

// Reads the fields of a JSON object strictly, since it comes from a program. A null field counts as missing.
class Fields {
 public:
  // `object` must outlive this reader.
  explicit Fields(const Json& object) : object_(object) {}

  const Json* find(std::string_view name);
  std::optional<bool> flag(std::string_view name);
  std::optional<std::string> text(std::string_view name);
  std::optional<double> number(std::string_view name, double minimum, double maximum);
  std::optional<int64_t> integer(std::string_view name, int64_t minimum, int64_t maximum);

  [[noreturn]] void refuse(std::string_view name, std::string_view expected) const;
  // Throws for a field that no call has asked for, since it would have no effect.
  void refuse_others() const;

 private:
  const Json& object_;
  std::vector<std::string> known_names_;
};

}  // namespace braid::inference
