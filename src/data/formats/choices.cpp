#include "data/formats/choices.h"

#include <algorithm>

#include "data/formats/row_parts.h"

namespace braid::data {
namespace {

struct LabelledChoice {
  std::string label;
  std::string text;
};

bool is_text_or_number(const Json& value) {
  return value.is_string() || value.is_number();
}

bool is_list_of_texts(const Json& value) {
  return value.is_array() && std::all_of(value.begin(), value.end(), is_text_or_number);
}

// Reads {"A": "Leek"}, or ARC's {"label": ["A"], "text": ["Leek"]}.
std::vector<LabelledChoice> choices_in_object(const Json& object) {
  std::vector<LabelledChoice> choices;
  const Json* labels = find_member(object, "label");
  const Json* texts = find_member(object, "text");
  if (labels != nullptr && texts != nullptr) {
    if (!is_list_of_texts(*labels) || !is_list_of_texts(*texts) || labels->size() != texts->size()) return {};
    for (size_t i = 0; i < labels->size(); ++i)
      choices.push_back({Field((*labels)[i]).text(), Field((*texts)[i]).text()});
    return choices;
  }
  for (const auto& [label, text] : object.items()) {
    if (text.is_null()) continue;
    if (label.size() != 1 || !is_text_or_number(text)) return {};
    choices.push_back({label, Field(text).text()});
  }
  return choices;
}

// Labels a list's items from A on. Returns none if the answer is a number, which may count from 0 or from 1.
std::vector<LabelledChoice> choices_in_list(const Field& row, const Field& list) {
  constexpr size_t kLetters = 26;
  if (!is_list_of_texts(list.value()) || list.value().size() > kLetters) return {};
  std::vector<LabelledChoice> choices;
  for (const Field& item : list.items())
    choices.push_back({std::string(1, static_cast<char>('A' + choices.size())), item.text()});
  const std::optional<Field> answer = first_filled(row, {"answer", "response", "output"});
  if (answer && answer->value().is_number()) return {};
  if (answer && answer->value().is_string() &&
      trim(answer->text()).find_first_not_of("0123456789") == std::string::npos)
    return {};
  return choices;
}

// Whether the choice's text already starts with its label, as "A) Leek" does.
bool has_own_label(const LabelledChoice& choice) {
  return std::ranges::any_of(std::array{choice.label + ')', choice.label + ". ", '(' + choice.label + ')'},
                             [&](const std::string& start) { return choice.text.starts_with(start); });
}

}  // namespace

std::string choices_text(const Field& row, std::string_view question) {
  std::optional<Field> given = first_filled(row, {"options", "choices"});
  if (!given) return "";
  if (given->value().is_string() && Json::accept(given->text())) given = given->decoded();
  if (given->value().is_string()) return question.find(trim(given->text())) == std::string::npos ? given->text() : "";
  const std::vector<LabelledChoice> choices =
      given->value().is_object() ? choices_in_object(given->value()) : choices_in_list(row, *given);
  // "Is 2 or 3 larger?" has the choices' texts, but not the letters that the answer uses.
  const auto is_asked = [&](const LabelledChoice& choice) {
    if (question.find(choice.text) == std::string::npos) return false;
    return std::ranges::any_of(std::string_view(".):"),
                               [&](char mark) { return question.find(choice.label + mark) != std::string::npos; });
  };
  if (std::ranges::all_of(choices, is_asked)) return "";
  const bool is_labelled = std::ranges::all_of(choices, has_own_label);
  std::string lines;
  for (const LabelledChoice& choice : choices) {
    if (!lines.empty()) lines += '\n';
    lines += is_labelled ? choice.text : fmt::format("{}. {}", choice.label, choice.text);
  }
  return lines;
}

}  // namespace braid::data
