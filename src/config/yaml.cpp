#include "config/yaml.h"

#include <algorithm>
#include <array>
#include <set>

#include <yaml-cpp/yaml.h>

#include "core/error.h"
#include "core/json.h"

namespace braid {
namespace {

// `budget` counts nodes, since aliases let a few lines name billions, or a cycle.
Json to_json(const YAML::Node& node, const std::string& source, int& budget) {
  if (--budget < 0) throw InputError("{}: the value is too large", source);
  if (node.IsNull()) return nullptr;
  if (node.IsScalar()) {
    const bool quoted = node.Tag() == "!";
    Json literal = Json::parse(node.Scalar(), nullptr, false);
    if (!quoted && !literal.is_discarded()) return literal;
    if (bool truth = false; !quoted && YAML::convert<bool>::decode(node, truth)) return truth;
    return node.Scalar();
  }
  Json value = node.IsMap() ? Json::object() : Json::array();
  for (const auto& child : node) {
    if (node.IsMap()) {
      value[child.first.Scalar()] = to_json(child.second, source, budget);
    } else {
      value.push_back(to_json(child, source, budget));
    }
  }
  return value;
}

std::vector<std::string> words_of(const YAML::Node& value, const Option& option, const std::string& source) {
  if (value.IsScalar()) return {value.Scalar()};
  if (value.IsMap() && option.has_type<JsonText>()) {
    int budget = 2000;
    return {to_line(to_json(value, source, budget))};
  }
  if (!value.IsSequence() || !option.is_list()) {
    throw InputError("{}: {} takes {}", source, option.name, option.is_list() ? "a list" : "one value");
  }
  std::vector<std::string> words;
  for (const auto& item : value) {
    if (!item.IsScalar()) throw InputError("{}: each item of {} must be one value", source, option.name);
    words.push_back(item.Scalar());
  }
  return words;
}

// By that name, or in another way.
bool has_said(const Settings& settings, std::string_view name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kOtherWays{
      {{"global_batch_size", "per_device_train_batch_size"},
       {"global_batch_size", "gradient_accumulation_steps"},
       {"warmup_ratio", "warmup_steps"},
       {"num_train_epochs", "max_steps"}}};
  return settings.is_set(name) || std::ranges::any_of(kOtherWays, [&](const auto& way) {
           return way.first == name && settings.is_set(way.second);
         });
}

YAML::Node parse(const std::string& text, const std::string& path) {
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(text);
    YAML::Node document(YAML::NodeType::Map);
    int count = 0;
    for (const YAML::Node& candidate : documents) {
      if (candidate.IsNull()) continue;
      if (++count > 1) throw InputError("{}:{}: a second YAML document", path, candidate.Mark().line + 1);
      document.reset(candidate);
    }
    return document;
  } catch (const YAML::Exception& error) {
    throw InputError("{}:{}: not valid YAML: {}", path, error.mark.line + 1, error.msg);
  }
}

}  // namespace

void read_yaml(const Path& path, Settings& settings) {
  settings.set_file(path);
  fill_from_yaml(read_file(path), path, settings);
}

void fill_from_yaml(const std::string& text, const std::string& path, Settings& settings) {
  const YAML::Node document = parse(text, path);
  if (!document.IsMap()) throw InputError("{}:1: expected lines of the form 'option: value'", path);
  const Settings earlier = settings;
  std::set<std::string_view> seen;
  for (const auto& entry : document) {
    const std::string source = fmt::format("{}:{}", path, entry.first.Mark().line + 1);
    const std::string& key = entry.first.Scalar();
    const Option& option = find_option(key, settings.command(), fmt::format("{}: {}", source, key));
    if (!seen.insert(option.name).second) throw InputError("{}: {} is set twice", source, option.name);
    if (entry.second.IsNull() || has_said(earlier, option.name)) continue;
    const std::vector<std::string> words = words_of(entry.second, option, source);
    if (!words.empty() && words != std::vector<std::string>{""}) settings.set(option, words, source);
  }
}

std::string to_yaml(const Settings& settings) {
  std::string text;
  for (const OptionArea& area : option_table()) {
    for (const Option& option : area.options) {
      if (!settings.is_set(option.name)) continue;
      // JSON is YAML too.
      text += fmt::format("{}# {}\n{}: {}\n", text.empty() ? "" : "\n", option.help, option.name,
                          to_line(option_value(settings.options(), option)));
    }
  }
  return text;
}

}  // namespace braid
