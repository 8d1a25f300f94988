#include "train/rewards/built_in.h"

#include <charconv>
#include <cmath>

#include "data/formats/field.h"
#include "text/reasoning.h"
#include "text/tokenizer/regex.h"
#include "text/tokenizer/utf8.h"
#include "train/rewards/final_number.h"

namespace braid::train {

namespace {

class RuleReward final : public Reward {
 public:
  using Value = std::function<double(const Completion&)>;
  using Applies = std::function<bool(std::string_view reference)>;

  explicit RuleReward(Value value, Applies applies = nullptr)
      : value_(std::move(value)), applies_(std::move(applies)) {}

  RewardScores grade(std::span<const Completion> completions, const StepInfo& /*step_info*/) override {
    RewardScores grades;
    for (const Completion& completion : completions) {
      try {
        grades.values.push_back(applies_to(completion.reference) ? std::optional(value_(completion)) : std::nullopt);
      } catch (const InputError& error) {
        throw RewardFailed("{}: {}", completion.origin, error.what());
      }
    }
    return grades;
  }
  bool applies_to(std::string_view reference) const override { return !applies_ || applies_(reference); }

 private:
  Value value_;
  Applies applies_;
};

RuleReward length_rule(const std::string& wanted) {
  uint32_t characters = 0;
  const auto [end, error] = std::from_chars(wanted.data(), wanted.data() + wanted.size(), characters);
  if (error != std::errc() || end != wanted.data() + wanted.size())
    throw InputError("it takes a number of characters, as in length:200");
  return RuleReward([characters](const Completion& completion) {
    const int64_t length =
        std::ssize(completion.text) - std::ranges::count_if(completion.text, text::tokenizer::is_utf8_continuation);
    return static_cast<double>(-std::abs(length - characters)) / 100;
  });
}

std::string_view answer_in(std::string_view text) {
  return data::trim(text::without_reasoning(text));
}

bool matches_exactly(const Completion& completion) {
  const std::string_view generated = answer_in(completion.text);
  const Json* accepted = find_member(completion.row, "answer");
  const auto matches = [&](const Json& one) {
    return one.is_string() && answer_in(one.get_ref<const std::string&>()) == generated;
  };
  // Two JSON objects or lists match whatever their spacing and the order of their keys.
  const auto as_json = [](std::string_view text) {
    try {
      return nlohmann::json(parse_json(text, "a completion"));
    } catch (const InputError&) {
      return nlohmann::json();
    }
  };
  if (const auto expected = as_json(completion.reference); expected.is_structured() && as_json(generated) == expected)
    return true;
  return generated == answer_in(completion.reference) ||
         (accepted != nullptr && accepted->is_array() && std::any_of(accepted->begin(), accepted->end(), matches));
}

RuleReward rule_named(std::string_view name, const std::optional<std::string>& argument) {
  if (name == "length") return length_rule(argument.value_or("0"));
  if (name == "regex") {
    if (argument.value_or("").empty()) throw InputError("it takes a pattern, as in regex:^[A-Z]");
    return RuleReward([pattern = text::tokenizer::Regex::from_user_pattern(*argument)](const Completion& completion) {
      return pattern.found_in(completion.text);
    });
  }
  if (name == "json" && !argument)
    return RuleReward([](const Completion& completion) { return Json::accept(completion.text); });
  if (name == "exact_match" && !argument) {
    return RuleReward(matches_exactly, [](std::string_view reference) { return !reference.empty(); });
  }
  if (name == "numeric" && !argument) {
    return RuleReward(
        [](const Completion& completion) {
          return final_number(completion.text) == reference_number(completion.reference);
        },
        [](std::string_view reference) { return reference_number(reference).has_value(); });
  }
  throw InputError(
      "it must be numeric, exact_match, regex:PATTERN, json, length, length:CHARACTERS, FILE.py:FUNCTION or "
      "exec:COMMAND");
}

}  // namespace

std::unique_ptr<Reward> built_in_reward(std::string_view name, const std::optional<std::string>& argument) {
  return std::make_unique<RuleReward>(rule_named(name, argument));
}

}  // namespace braid::train
