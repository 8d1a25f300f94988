#include "config/schema.h"

#include "base/json.h"
#include "config/reference.h"
#include "config/settings.h"

namespace braid::config {
namespace {

// Gives the `anyOf` alternatives of the schema for each option type.
struct SchemaAlternatives {
  const Allowed& allowed;

  static Json of_type(const char* type) { return {{"type", type}}; }
  static Json word(const char* text) { return {{"const", text}}; }
  Json in_range(const char* type) const {
    return {{"type", type},
            {"minimum", allowed.least},
            {allowed.most ? "maximum" : "exclusiveMaximum", allowed.most.value_or(allowed.below)}};
  }
  // YAML 1.1 reads 1e-4 as a string.
  static Json exponent() { return {{"type", "string"}, {"pattern", "^[0-9.]+[eE][-+]?[0-9]+$"}}; }
  Json text() const {
    if (allowed.choices.empty()) return of_type("string");
    Json choices = allowed.choices;
    if (std::ranges::count(allowed.choices, "true") > 0) choices.insert(choices.end(), {true, false});
    return {{"enum", choices}};
  }

  std::vector<Json> operator()(bool) const { return {of_type("boolean")}; }
  std::vector<Json> operator()(int64_t) const { return {in_range("integer"), exponent()}; }
  std::vector<Json> operator()(double) const { return {in_range("number"), exponent()}; }
  std::vector<Json> operator()(const std::string&) const { return {text()}; }
  std::vector<Json> operator()(const JsonText&) const { return {of_type("object"), of_type("string")}; }
  std::vector<Json> operator()(const Interval&) const { return {in_range("number"), word("epoch")}; }
  std::vector<Json> operator()(const SwitchOrWord&) const { return {of_type("boolean"), text()}; }
  std::vector<Json> operator()(const ByteSize&) const { return {of_type("string"), of_type("integer")}; }
  std::vector<Json> operator()(const Duration&) const { return {of_type("string"), in_range("number")}; }
  std::vector<Json> operator()(const std::vector<std::string>&) const {
    const Json item{{"type", {"string", "number"}}};
    return {item, {{"type", "array"}, {"items", item}}};
  }
  std::vector<Json> operator()(const std::optional<std::string>&) const { return {of_type("string")}; }
  template <typename Value>
  std::vector<Json> operator()(const std::optional<Value>&) const {
    std::vector<Json> alternatives = (*this)(Value());
    alternatives.push_back(word("auto"));
    return alternatives;
  }
};

}  // namespace

Json config_schema() {
  Json properties;
  Json with_dashes;
  const Options defaults;
  for (const Option* option : options_of(kTrain)) {
    std::vector<Json> alternatives =
        std::visit([&](auto field) { return SchemaAlternatives{option->allowed}(defaults.*field); }, option->field);
    alternatives.push_back(SchemaAlternatives::of_type("null"));
    Json& property = properties[option->name];
    property = {{"description", describe(*option)}, {"anyOf", alternatives}};
    if (const Json value = option_value(defaults, *option); !value.empty()) property["default"] = value;
    if (const std::string name = option->flag().substr(2); name != option->name)
      with_dashes["^" + name + "$"] = {{"$ref", fmt::format("#/properties/{}", option->name)}};
  }
  return {{"$schema", "http://json-schema.org/draft-07/schema#"},
          {"title", "A config for braid train"},
          {"type", "object"},
          {"properties", properties},
          {"patternProperties", with_dashes},
          {"additionalProperties", false}};
}

}  // namespace braid::config
