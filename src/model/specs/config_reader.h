#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace braid::model {

// Reads typed fields of one JSON object, with errors that name the file and the field. A null field counts as missing,
// and a missing field with no fallback is an error.
class ConfigReader {
 public:
  ConfigReader(const Json& object, std::string origin) : object_(object), origin_(std::move(origin)) {}

  const Json* find(const std::string& key);

  int64_t count(const std::string& key, std::optional<int64_t> fallback = {}, int64_t least = 1);
  double number(const std::string& key, std::optional<double> fallback = {});    // at least 0
  double positive(const std::string& key, std::optional<double> fallback = {});  // above 0
  bool flag(const std::string& key, bool fallback);
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {});
  std::vector<std::string> texts(const std::string& key);
  std::vector<int64_t> counts(const std::string& key, int64_t least = 1);
  std::vector<double> positives(const std::string& key);
  ConfigReader section(const std::string& key);  // empty if missing

  [[noreturn]] void refuse(const std::string& key, std::string_view reason) const;
  // These throw unless the field is missing or has the one value that is implemented. Use them for fields that change
  // what the model computes.
  void refuse_unless_text(const std::string& key, std::string_view implemented);
  void refuse_unless_flag(const std::string& key, bool implemented);
  void refuse_unless_number(const std::string& key, double implemented);
  void refuse_unless(const std::string& key, const Json& implemented);
  void refuse_if_set(const std::string& key);

  const Json& object() const { return object_; }
  const std::string& origin() const { return origin_; }
  const std::set<std::string>& asked() const { return asked_; }

 private:
  const Json& object_;
  std::string origin_;
  std::set<std::string> asked_;
};

}  // namespace braid::model
