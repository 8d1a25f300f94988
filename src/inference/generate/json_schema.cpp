#include "inference/generate/json_schema.h"

#include <map>
#include <set>

#include "inference/generate/fields.h"

namespace braid::inference {
namespace {

using Words = std::set<std::string, std::less<>>;

constexpr size_t kMaxSchemaBytes = 64 << 10;
constexpr int64_t kMaxRepeats = 100'000;

const Words kAnnotations{"title",     "description", "default",  "examples", "deprecated", "readOnly",
                         "writeOnly", "$schema",     "$comment", "$defs",    "definitions"};
// A schema that has one of these is only that, so it can have no other constraint.
const Words kWholeSchemas{"$ref", "anyOf", "allOf", "enum", "const"};
const Words kBounds{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"};
const std::map<std::string, Words, std::less<>> kKeywordsOfType{
    {"object", {"properties", "required", "additionalProperties"}},
    {"array", {"items", "prefixItems", "minItems", "maxItems"}},
    {"string", {"minLength", "maxLength", "pattern", "format"}},
    {"integer", kBounds},
    {"number", kBounds},
    {"boolean", {}},
    {"null", {}}};
const Words kFormats{"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"};

// XGrammar's own rules allow the 30th of February, a byte of 092, and a raw tab in a string of bounded length.
std::optional<std::string> stricter_pattern(const Json& schema) {
  std::string date = R"([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
                     R"(|[1-9]\d(0[48]|[2468][048]|[13579][26])-02-29|2000-02-29)";
  std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const Json format = schema.value("format", Json());
  if (format == "date") return date;
  if (format == "time") return time;
  if (format == "date-time") return fmt::format("({})T{}", date, time);
  if (format == "ipv4") return fmt::format(R"({0}(\.{0}){{3}})", byte);
  if (!schema.contains("minLength") && !schema.contains("maxLength")) return std::nullopt;
  return fmt::format(R"([\s\S]{{{},{}}})", to_line(schema.value("minLength", Json(0))),
                     schema.contains("maxLength") ? to_line(schema["maxLength"]) : "");
}

[[noreturn]] void refuse_at(const std::string& field, const std::string& place, std::string_view cause) {
  throw FieldError(field, fmt::format("in the schema at #{}, {}", place, cause));
}

Words types_of(const Json& schema, const std::string& field, const std::string& place) {
  Words types;
  const Json given = schema.value("type", schema.contains("properties") ? Json("object") : Json::array());
  for (const Json& type : given.is_array() ? given : Json::array({given})) {
    if (!type.is_string() || !kKeywordsOfType.contains(type.get<std::string>()))
      refuse_at(field, place, fmt::format("{} is not a type", excerpt(type)));
    types.insert(type.get<std::string>());
  }
  return types;
}

bool has_one_of(const Json& value, const Words& types) {
  return types.empty() || types.contains(value.type_name()) || (value.is_number_integer() && types.contains("integer"));
}

void check_keywords(const Json& schema, const Words& types, const std::string& field, const std::string& place) {
  const auto whole = std::ranges::find_if(kWholeSchemas, [&](const std::string& key) { return schema.contains(key); });
  const bool lists_values = whole != kWholeSchemas.end() && (*whole == "enum" || *whole == "const");
  for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
    if (kAnnotations.contains(key) || (whole != kWholeSchemas.end() && key == *whole)) continue;
    if (whole != kWholeSchemas.end() && (key != "type" || !lists_values))
      refuse_at(field, place, fmt::format("{} cannot be enforced beside {}", key, *whole));
    const auto has_keyword = [&](const std::string& type) { return kKeywordsOfType.at(type).contains(key); };
    if (key != "type" && std::ranges::none_of(types, has_keyword))
      refuse_at(field, place, fmt::format("{} cannot be enforced{}", key, types.empty() ? " without a type" : ""));
    if ((key.ends_with("Length") || key == "minItems" || key == "maxItems") &&
        (!value.is_number_unsigned() || value > kMaxRepeats))
      refuse_at(field, place, fmt::format("{} must be a count of at most {}", key, kMaxRepeats));
  }
  if (!lists_values) return;
  const Json values = *whole == "enum" ? schema["enum"] : Json::array({schema["const"]});
  for (const Json& value : values) {
    if (!has_one_of(value, types)) refuse_at(field, place, fmt::format("{} is not of its type", excerpt(value)));
  }
}

bool is_local_reference(const Json& reference) {
  if (!reference.is_string()) return false;
  const auto& path = reference.get_ref<const std::string&>();
  return path == "#" || path.starts_with("#/$defs/") || path.starts_with("#/definitions/");
}

void check_combinations(const Json& schema, const std::string& field, const std::string& place) {
  const auto refuse_if = [&](bool wrong, std::string_view cause) {
    if (wrong) refuse_at(field, place, cause);
  };
  const int string_rules =
      schema.count("pattern") + schema.count("format") + (schema.count("minLength") | schema.count("maxLength"));
  refuse_if(string_rules > 1, "only one of pattern, format and a length can be enforced");
  refuse_if(schema.contains("format") &&
                !(schema["format"].is_string() && kFormats.contains(schema["format"].get<std::string>())),
            "that format cannot be enforced");
  refuse_if(schema.contains("allOf") && schema["allOf"].size() != 1, "allOf can be enforced for only one schema");
  refuse_if(!is_local_reference(schema.value("$ref", Json("#"))), "$ref must be #, or lead into $defs");
  for (const Json& name : schema.value("required", Json::array())) {
    refuse_if(!name.is_string() || !schema.value("properties", Json::object()).contains(name.get<std::string>()),
              fmt::format("{} is required, and is not in properties", excerpt(name)));
  }
}

void prepare(Json& schema, const std::string& field, const std::string& place) {
  if (schema.is_boolean()) return;
  if (!schema.is_object()) refuse_at(field, place, "a schema must be an object");
  const Words types = types_of(schema, field, place);
  check_keywords(schema, types, field, place);
  check_combinations(schema, field, place);
  if (const std::optional<std::string> pattern = stricter_pattern(schema)) {
    for (const char* key : {"format", "minLength", "maxLength"}) schema.erase(key);
    schema["pattern"] = fmt::format("^({})$", *pattern);
  }
  // An object gets only its listed properties. With none listed, that would leave it empty.
  if (types.contains("object") && !schema.contains("properties")) schema.emplace("additionalProperties", true);
  if (types.contains("array") && !schema.contains("prefixItems")) schema.emplace("items", true);
  for (auto& [key, value] : schema.get_ref<Json::object_t&>()) {
    if (key == "items" || key == "additionalProperties") prepare(value, field, fmt::format("{}/{}", place, key));
    if (!Words{"properties", "$defs", "definitions", "anyOf", "allOf", "prefixItems"}.contains(key)) continue;
    for (const auto& [name, inner] : value.items()) prepare(inner, field, fmt::format("{}/{}/{}", place, key, name));
  }
}

}  // namespace

Json enforceable_schema(const Json& schema, const std::string& field) {
  if (to_line(schema).size() > kMaxSchemaBytes)
    throw FieldError(field, fmt::format("a schema may have up to {} KiB", kMaxSchemaBytes >> 10));
  Json prepared = schema;
  prepare(prepared, field, "");
  return prepared;
}

Json schema_of_response_format(const Json& format) {
  const std::string field = "response_format";
  if (!format.is_object() || format.empty()) throw FieldError(field, "must be an object with a type");
  const Json type = format.value("type", Json());
  if (type == "text") return nullptr;
  if (type == "json_object") return enforceable_schema({{"type", "object"}}, field);
  if (type != "json_schema") return enforceable_schema(format, field);
  const Json::json_pointer place("/json_schema/schema");
  if (!format.contains(place)) throw FieldError(field, "json_schema must be an object with a schema");
  return enforceable_schema(format.at(place), field);
}

}  // namespace braid::inference
