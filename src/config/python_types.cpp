#include "config/python_types.h"

#include <fmt/ranges.h>

#include "config/session_options.h"

namespace braid::config {
namespace {

constexpr std::string_view kPythonPreamble =
    R"("""The keyword arguments of each function, for type checkers and editors. docs/options.md says what each means.

`braid python-types` prints this file from the table in src/config/option_table.cpp. None leaves an option unset.
"""

from typing import Literal, TypedDict

from braid._types import Data, Environment, Functions, Images, JsonObject, Text, Words
)";

// Gives the Python annotation for each option type.
struct PythonAnnotation {
  const Option& option;

  std::string operator()(bool) const { return "bool"; }
  std::string operator()(int64_t) const { return "int"; }
  std::string operator()(double) const { return "float"; }
  std::string operator()(const JsonText&) const { return "JsonObject"; }
  std::string operator()(const Interval&) const { return R"(float | Literal["epoch"])"; }
  std::string operator()(const SwitchOrWord&) const { return "bool | Text"; }
  std::string operator()(const ByteSize&) const { return "int | str"; }
  std::string operator()(const Duration&) const { return "float | str"; }
  std::string operator()(const std::string&) const {
    constexpr size_t kRoomInLine = 80;
    const std::vector<std::string>& choices = option.allowed.choices;
    if (option.name == "environment_factory") return "Environment";
    if (choices.empty()) return "Text";
    const std::string literal = fmt::format(R"(Literal["{}"])", fmt::join(choices, R"(", ")"));
    const std::string words = literal.size() <= kRoomInLine ? literal : "str";
    return std::ranges::count(choices, "true") > 0 ? "bool | " + words : words;
  }
  std::string operator()(const std::vector<std::string>&) const {
    if (option.name == "reward" || option.name == "tools") return "Functions";
    if (option.name == "image") return "Images";
    return option.name == "data" || option.name.ends_with("_data") ? "Data" : "Words";
  }
  std::string operator()(const std::optional<std::string>&) const { return "str"; }
  std::string operator()(const std::optional<Duration>&) const { return (*this)(Duration()); }
  template <typename Value>
  std::string operator()(const std::optional<Value>&) const {
    return (*this)(Value()) + R"( | Literal["auto"])";
  }
};

std::string typed_dict(std::string_view name, std::string_view base, const std::function<bool(const Option&)>& has) {
  const Options defaults;
  std::string text = fmt::format("\n\nclass {}({}, total=False):\n", name, base);
  for (const Option* option : options_of(kAnyCommand)) {
    // The functions return objects, so they choose the output format.
    if (!has(*option) || option->name == "json") continue;
    const std::string annotation =
        std::visit([&](auto field) { return PythonAnnotation{*option}(defaults.*field); }, option->field);
    text += fmt::format("    {}: {} | None\n", option->name, annotation);
  }
  return text;
}

auto taken_by(Command command) {
  return [command](const Option& option) { return (option.commands & command) != 0; };
}

}  // namespace

std::string python_types() {
  const auto only_train = [](const Option& option) { return taken_by(kTrain)(option) && !session_takes(option); };
  const auto only_plan = [](const Option& option) { return taken_by(kPlan)(option) && !taken_by(kTrain)(option); };
  return std::string(kPythonPreamble) + typed_dict("SessionOptions", "TypedDict", session_takes) +
         typed_dict("TrainOptions", "SessionOptions", only_train) +
         typed_dict("PlanOptions", "TrainOptions", only_plan) +
         typed_dict("EvaluateOptions", "TypedDict", taken_by(kEval)) +
         typed_dict("GenerateOptions", "TypedDict", taken_by(kGenerate)) +
         typed_dict("ExportOptions", "TypedDict", taken_by(kExport)) +
         typed_dict("MergeOptions", "TypedDict", taken_by(kMerge));
}

}  // namespace braid::config
