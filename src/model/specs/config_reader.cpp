#include "model/specs/config_reader.h"

#include "base/error.h"
#include "base/json.h"

namespace braid::model {
namespace {

// Far above any real model's dimensions, and low enough that no product of two overflows.
constexpr int64_t kLargestCount = 1 << 30;

}  // namespace

const Json* ConfigReader::find(const std::string& key) {
  asked_.insert(key);
  return find_member(object_, key);
}

int64_t ConfigReader::count(const std::string& key, std::optional<int64_t> fallback, int64_t least) {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number() || *value != value->get<int64_t>() || *value < least ||
      *value > kLargestCount) {
    refuse(key, fmt::format("it must be a whole number from {} to {}", least, kLargestCount));
  }
  return value->get<int64_t>();
}

double ConfigReader::number(const std::string& key, std::optional<double> fallback) {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number() || *value < 0) refuse(key, "it must be a number, and not negative");
  return value->get<double>();
}

double ConfigReader::positive(const std::string& key, std::optional<double> fallback) {
  const double value = number(key, fallback);
  if (value == 0) refuse(key, "it must be above 0");
  return value;
}

bool ConfigReader::flag(const std::string& key, bool fallback) {
  const Json* value = find(key);
  if (value != nullptr && !value->is_boolean()) refuse(key, "it must be true or false");
  return value == nullptr ? fallback : value->get<bool>();
}

std::string ConfigReader::text(const std::string& key, const std::optional<std::string>& fallback) {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_string()) refuse(key, "it must be a string");
  return value->get<std::string>();
}

std::vector<std::string> ConfigReader::texts(const std::string& key) {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), std::mem_fn(&Json::is_string))) {
    refuse(key, "it must be a list of strings");
  }
  return value->get<std::vector<std::string>>();
}

std::vector<int64_t> ConfigReader::counts(const std::string& key, int64_t least) {
  const Json* value = find(key);
  if (value == nullptr) return {};
  const auto is_count = [&](const Json& one) {
    return one.is_number_integer() && one >= least && one <= kLargestCount;
  };
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_count))
    refuse(key, fmt::format("it must be a list of whole numbers from {} to {}", least, kLargestCount));
  return value->get<std::vector<int64_t>>();
}

std::vector<double> ConfigReader::positives(const std::string& key) {
  const Json* value = find(key);
  if (value == nullptr) return {};
  const auto is_positive = [](const Json& one) { return one.is_number() && one > 0; };
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_positive))
    refuse(key, "it must be a list of numbers above 0");
  return value->get<std::vector<double>>();
}

ConfigReader ConfigReader::section(const std::string& key) {
  static const Json empty = Json::object();
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) refuse(key, "it must be an object");
  return {value == nullptr ? empty : *value, fmt::format("{}: {}", origin_, key)};
}

void ConfigReader::refuse(const std::string& key, std::string_view reason) const {
  throw InputError("{}: {} is {}; {}", origin_, key, object_.contains(key) ? excerpt(object_[key]) : "missing", reason);
}

void ConfigReader::refuse_unless_text(const std::string& key, std::string_view implemented) {
  refuse_unless(key, implemented);
}

void ConfigReader::refuse_unless_flag(const std::string& key, bool implemented) {
  refuse_unless(key, implemented);
}

void ConfigReader::refuse_unless_number(const std::string& key, double implemented) {
  const Json* value = find(key);
  if (value != nullptr && *value != implemented) refuse(key, fmt::format("only {} is implemented", implemented));
}

void ConfigReader::refuse_unless(const std::string& key, const Json& implemented) {
  const Json* value = find(key);
  if (value != nullptr && *value != implemented) refuse(key, fmt::format("only {} is implemented", implemented.dump()));
}

void ConfigReader::refuse_if_set(const std::string& key) {
  if (find(key) != nullptr) refuse(key, "that is not implemented");
}

}  // namespace braid::model
