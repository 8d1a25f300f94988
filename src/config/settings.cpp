#include "config/settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <ranges>
#include <regex>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/json.h"
#include "config/words.h"

namespace braid::config {
namespace {

// Turns the words of one flag or YAML value into a field of Options.
struct ValueReader {
  const Option& option;
  const std::vector<std::string>& words;
  const std::string& source;

  const std::string& word() const { return words.back(); }

  [[noreturn]] void refuse(std::string_view expected) const {
    throw InputError("{}: {} must be {}, not '{}'", source, option.name, expected, word());
  }

  double number(std::string_view kind) const {
    if (!parse_number(word())) refuse(kind);
    const double value = *parse_number(word());
    if (value < option.allowed.least) refuse(fmt::format("at least {:g}", option.allowed.least));
    if (value > option.allowed.most.value_or(value)) refuse(fmt::format("at most {:g}", *option.allowed.most));
    if (value >= option.allowed.below) refuse(fmt::format("below {:.6g}", option.allowed.below));
    return value;
  }

  // Parses through a double, because configs write 1e3.
  int64_t whole_number(std::string_view kind) const {
    const double value = number(kind);
    if (value != std::floor(value)) refuse(kind);
    return static_cast<int64_t>(value);
  }

  void read(double& value) const { value = number("a number"); }
  void read(int64_t& value) const { value = whole_number("a whole number"); }
  void read(std::vector<std::string>& value) const {
    value = words;
    if (!option.allowed.verbatim) std::ranges::transform(words, value.begin(), with_home);
    if (option.allowed.choices.empty()) return;
    value.clear();
    for (const std::string& choice : split_words(fmt::to_string(fmt::join(words, " "))))
      ValueReader{option, {choice}, source}.read(value.emplace_back());
  }
  // This type is for free text, such as the prompt, so ~ is not expanded.
  void read(std::optional<std::string>& value) const { value = word(); }

  std::optional<bool> truth() const { return parse_bool(word()); }

  void read(bool& value) const {
    if (!truth()) refuse("true or false");
    value = *truth();
  }

  void read(SwitchOrWord& value) const {
    value = {truth().value_or(true)};
    if (!truth()) read(value.word);
  }

  void read(std::string& value) const {
    const std::vector<std::string>& choices = option.allowed.choices;
    value = choices.empty() ? with_home(word()) : lower(word());
    if (!choices.empty() && std::ranges::find(choices, value) == choices.end()) {
      refuse(fmt::format("{}", fmt::join(choices, " or ")));
    }
  }

  void read(JsonText& value) const {
    value.text = word().ends_with(".json") ? to_line(read_json_object(with_home(word()))) : word();
    if (!parse_json(value.text, source).is_object()) refuse("a JSON object");
  }

  void read(Interval& value) const {
    constexpr std::string_view kKind = "a whole number, a share under 1, or epoch";
    value = {.each_epoch = lower(word()) == "epoch"};
    if (value.each_epoch) return;
    value = number(kKind) < 1 ? Interval{.share = number(kKind)} : Interval{whole_number(kKind)};
  }

  void read(ByteSize& value) const {
    const std::string text = lower(word());
    value = {};
    if (text == "auto") return;
    double count = 0;
    std::string_view unit(std::from_chars(text.data(), text.data() + text.size(), count).ptr);
    if (unit.starts_with(' ')) unit.remove_prefix(1);
    const size_t prefix = unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(unit[0]);
    if (prefix != std::string_view::npos) {
      count *= std::pow(unit.substr(1) == "b" ? 1000 : 1024, prefix + 1);
      unit.remove_prefix(unit.substr(1) == "ib" || unit.substr(1) == "i" ? 2 : 1);
    }
    const bool in_range = count >= 0x1p20 && count < 0x1p53;
    if (!in_range || (!unit.empty() && unit != "b")) refuse("a size of at least 1MiB, such as 3GiB or 500MB");
    value.bytes = static_cast<int64_t>(count);
  }

  void read(Duration& value) const {
    static const std::regex kWithUnit(R"(([0-9]{1,12}(?:\.[0-9]{1,20})?) ?(s|m|min|h|d|))");
    static const std::regex kClock("([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])");
    static const std::map<std::string, double> kSeconds{{"", 1},     {"s", 1},    {"m", 60},
                                                        {"min", 60}, {"h", 3600}, {"d", 86400}};
    const std::string text = lower(word());
    std::smatch parts;
    if (std::regex_match(text, parts, kWithUnit)) {
      value.seconds = std::stod(parts[1]) * kSeconds.at(parts[2]);
    } else if (std::regex_match(text, parts, kClock)) {
      value.seconds = 3600 * std::stod(parts[1]) + 60 * std::stod(parts[2]) + std::stod(parts[3]);
    } else {
      refuse("a time, such as 90 (seconds), 45m, 1.5h or 01:30:00");
    }
    if (value.seconds < option.allowed.least) refuse("greater than zero");
  }

  template <typename Value>
  void read(std::optional<Value>& value) const {
    if (lower(word()) == "auto") return value.reset();
    read(value.emplace());
  }
};

struct ValueWriter {
  Json operator()(const JsonText& value) const { return value.text.empty() ? Json() : Json::parse(value.text); }
  Json operator()(const Interval& value) const {
    if (value.each_epoch) return "epoch";
    return value.share > 0 ? Json(value.share) : Json(value.steps);
  }
  Json operator()(const ByteSize& value) const { return value.bytes == 0 ? Json() : Json(value.bytes); }
  Json operator()(const std::optional<Duration>& value) const { return value ? Json(value->seconds) : Json(); }
  Json operator()(const SwitchOrWord& value) const { return value.word.empty() ? Json(value.on) : Json(value.word); }
  Json operator()(const std::string& value) const { return value.empty() ? Json() : Json(value); }
  template <typename Value>
  Json operator()(const std::optional<Value>& value) const {
    return value ? Json(*value) : Json();
  }
  template <typename Value>
  Json operator()(const Value& value) const {
    return value;
  }
};

}  // namespace

std::vector<double> weights_for(const std::vector<std::string>& words, std::string_view name, size_t count,
                                std::string_view thing) {
  std::vector<double> weights;
  for (const std::string& list : words) {
    for (const auto part : std::views::split(list, ',')) {
      std::string_view word(part.begin(), part.end());
      word = word.substr(0, word.find_last_not_of(' ') + 1);
      word.remove_prefix(std::min(word.find_first_not_of(' '), word.size()));
      double weight = 0;
      const auto [end, error] = std::from_chars(word.begin(), word.end(), weight);
      if (error != std::errc() || end != word.end() || !(std::abs(weight) < 1e30))
        throw InputError("{} must be numbers, not '{}'", name, word);
      weights.push_back(weight);
    }
  }
  if (weights.empty()) weights.assign(count, 1);
  if (weights.size() == count) return weights;
  throw InputError("{} must have a number for each {}, and has {} for {}", name, thing, weights.size(), count);
}

void set_option(Options& options, const Option& option, const std::vector<std::string>& words,
                const std::string& source) {
  const bool takes_empty = option.has_type<std::optional<std::string>>();
  if (!takes_empty && std::ranges::any_of(words, &std::string::empty)) {
    throw InputError("{}: {} has an empty value", source, option.name);
  }
  std::visit([&](auto field) { ValueReader{option, words, source}.read(options.*field); }, option.field);
}

void Settings::set(const Option& option, const std::vector<std::string>& words, const std::string& source) {
  set_option(options_, option, words, source);
  sources_.insert_or_assign(std::string(option.name), source);
}

void Settings::unset(const Option& option) {
  std::visit([&](auto field) { options_.*field = Options{}.*field; }, option.field);
  sources_.erase(std::string(option.name));
}

bool Settings::has_equivalent_set(std::string_view name, const std::function<bool(std::string_view)>& counts) const {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kEquivalentPairs{
      {{"global_batch_size", "per_device_train_batch_size"},
       {"global_batch_size", "gradient_accumulation_steps"},
       {"warmup_ratio", "warmup_steps"},
       {"eval_data", "val_split"},
       {"ranks", "gpus"}}};
  const auto says = [&](std::string_view other) { return is_set(other) && (!counts || counts(other)); };
  return (name == "num_train_epochs" && says("max_steps")) ||
         std::ranges::any_of(kEquivalentPairs, [&](const auto& ways) {
           return (ways.first == name && says(ways.second)) || (ways.second == name && says(ways.first));
         });
}

void Settings::require(std::string_view name) const {
  if (is_set(name)) return;
  const Option& option = find_option(name, command_, name);
  throw InputError("{} is required ({}: {})", name, option.flag(), option.help);
}

void check_sampling_settings(const Settings& settings) {
  for (const char* name : {"top_k", "top_p", "min_p"}) {
    if (settings.is_set(name) && settings.options().temperature == 0)
      throw InputError("{} has no effect at temperature 0, which takes the likeliest token", name);
  }
}

Json option_value(const Options& options, const Option& option) {
  return std::visit([&](auto field) { return ValueWriter{}(options.*field); }, option.field);
}

void restore_option(Options& options, const Option& option, const Json& recorded) {
  const Json* value = find_member(recorded, option.name);
  if (value == nullptr || *value == Json::array()) return;
  std::vector<std::string> words;
  for (const Json& word : option.is_list() ? *value : Json::array({*value}))
    words.push_back(word.is_string() ? word.get<std::string>() : to_line(word));
  set_option(options, option, words, "the run's record");
}

Json options_to_json(const Options& options, Command command) {
  Json values = Json::object();
  for (const Option* option : options_of(command)) values[option->name] = option_value(options, *option);
  return values;
}

}  // namespace braid::config
