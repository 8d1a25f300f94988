#include <unordered_map>

#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace braid::text::jinja {
namespace {

template <Kind... kinds>
bool is_any(const Value& value) {
  return (value.is(kinds) || ...);
}

bool leaves_remainder(const Value& value, const Value& divisor, int remainder) {
  return operate(Operator::modulo, value, divisor) == remainder;
}

bool passes_method(const Value& value, const char* method) {
  return bind_method(to_string(value), method)->function().call({}).truthy();
}

// Jinja checks only whether Python's protocols exist, so a dict is a sequence and an undefined value is iterable.
const std::unordered_map<std::string_view, bool (*)(const Value&)> kProperties = {
    {"boolean", is_any<Kind::boolean>},
    {"callable", is_any<Kind::function, Kind::loop, Kind::undefined>},
    {"defined", [](const Value& value) { return !value.is(Kind::undefined); }},
    {"even", [](const Value& value) { return leaves_remainder(value, 2, 0); }},
    {"false", [](const Value& value) { return value.is_same_object(false); }},
    {"float", is_any<Kind::real>},
    {"integer", is_any<Kind::integer>},
    {"iterable", is_any<Kind::string, Kind::sequence, Kind::dict, Kind::loop, Kind::undefined>},
    {"lower", [](const Value& value) { return passes_method(value, "islower"); }},
    {"mapping", is_any<Kind::dict>},
    {"none", is_any<Kind::none>},
    {"number", is_any<Kind::boolean, Kind::integer, Kind::real>},
    {"odd", [](const Value& value) { return leaves_remainder(value, 2, 1); }},
    {"sequence",
     [](const Value& value) {
       return is_any<Kind::string, Kind::dict, Kind::undefined>(value) || value.is_list_or_tuple() ||
              value.is(Sequence::Type::range);
     }},
    {"string", is_any<Kind::string>},
    {"true", [](const Value& value) { return value.is_same_object(true); }},
    {"undefined", is_any<Kind::undefined>},
    {"upper", [](const Value& value) { return passes_method(value, "isupper"); }},
};

const std::unordered_map<std::string_view, Operator> kComparisons = {
    {"==", Operator::equal},      {"eq", Operator::equal},         {"equalto", Operator::equal},
    {"<", Operator::less},        {"lt", Operator::less},          {"lessthan", Operator::less},
    {">", Operator::greater},     {"gt", Operator::greater},       {"greaterthan", Operator::greater},
    {"!=", Operator::not_equal},  {"ne", Operator::not_equal},     {"<=", Operator::less_equal},
    {"le", Operator::less_equal}, {">=", Operator::greater_equal}, {"ge", Operator::greater_equal},
    {"in", Operator::in},
};

}  // namespace

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  if (const auto property = kProperties.find(name); property != kProperties.end()) {
    arguments.expect_none();
    return property->second(subject);
  }
  if (const auto comparison = kComparisons.find(name); comparison != kComparisons.end()) {
    return operate(comparison->second, subject, arguments.only("other")).truthy();
  }
  if (name == "sameas") return subject.is_same_object(arguments.only("other"));
  if (name == "divisibleby") return leaves_remainder(subject, arguments.only("num"), 0);
  throw Error("the test '{:.80}' is not supported", name);
}

}  // namespace braid::text::jinja
