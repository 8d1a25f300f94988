#include "data/formats/column_kinds.h"

#include <algorithm>
#include <vector>

#include "base/json.h"
#include "data/readers/names.h"

namespace braid::data {
namespace {

// Each list has a space before and after every word. A plural counts as its singular.
constexpr std::string_view kMetadataWords =
    " id uid uuid guid idx index hash sha url uri link path file filename source src origin dataset subset split "
    "date time timestamp at year created updated score rating rank quality difficulty level confidence count length "
    "len token type kind category categories tag topic domain title headline author annotator name license "
    "licence copyright language lang locale model generator version status style format agent meta metadata info "
    "publisher organization organisation institution affiliation venue citation attribution provenance ";
constexpr std::string_view kPromptWords =
    " prompt question problem query instruction input context passage hint option choice opa opb opc opd message "
    "text content body ";
constexpr std::string_view kAnswerWords =
    " answer response reply replies completion output target label truth solution summary explanation rationale "
    "reasoning thinking translation chosen rejected ";
// These words may also name a source or a number, so the column's values decide.
constexpr std::string_view kPossiblePromptWords =
    " document doc article paragraph background story schema table conversation dialog dialogue history tool function ";
constexpr std::string_view kPossibleAnswerWords = " reference gold expected test rubric generation cot sql ";

bool is_listed(std::string_view list, const std::string& word) {
  const auto has = [&](const std::string& spelling) { return list.find(' ' + spelling + ' ') != std::string::npos; };
  return has(word) || (word.ends_with('s') && has(word.substr(0, word.size() - 1)));
}

bool is_lower_letter(char c) {
  return c >= 'a' && c <= 'z';
}

bool is_upper_letter(char c) {
  return c >= 'A' && c <= 'Z';
}

bool is_letter(char c) {
  return is_lower_letter(c) || is_upper_letter(c);
}

// "goldAnswer_2" has the words gold and answer. A single letter only numbers a column, as in option_a.
std::vector<std::string> words_of_name(std::string_view name) {
  std::vector<std::string> words;
  for (size_t begin = 0; begin < name.size();) {
    const auto starts_word = [&](size_t at) {
      return at > begin && is_upper_letter(name[at]) && is_lower_letter(name[at - 1]);
    };
    size_t end = begin;
    while (end < name.size() && is_letter(name[end]) && !starts_word(end)) ++end;
    if (end - begin > 1) words.push_back(fold_case(name.substr(begin, end - begin)));
    begin = std::max(end, begin + 1);
  }
  return words;
}

// Whether the text looks like prose. Names and dates have capitals and digits, so "plain" words are those that start
// with neither.
bool is_running_text(std::string_view text) {
  int words = 0;
  int plain_words = 0;
  int wide_characters = 0;  // Chinese, Japanese and Thai have no spaces between words.
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte >= 0xE0 && byte <= 0xED) ++wide_characters;
    if (byte == ' ' || (i > 0 && text[i - 1] != ' ')) continue;
    ++words;
    if (is_lower_letter(text[i]) || byte >= 0xC0) ++plain_words;
  }
  const bool ends_sentence = text.ends_with('.') || text.ends_with('?') || text.ends_with('!');
  return (words >= 3 && plain_words >= 1 && ends_sentence) || (words >= 5 && 2 * plain_words > words) || words >= 16 ||
         wide_characters >= 10;
}

bool is_code(std::string_view text) {
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  const size_t bracket = text.find('(', 1);
  const bool calls = bracket != std::string_view::npos && is_letter(text[bracket - 1]) && has(")");
  return calls || has("\n") || has(" = ") || has(" == ") || (has(" ") && text.ends_with(';')) ||
         (text.starts_with("SELECT ") && has(" FROM "));
}

// Whether the item is labelled with `letter`, as "A) Leek" is with A.
bool is_lettered(const Json& item, char letter) {
  if (!item.is_string()) return false;
  std::string_view text = item.get_ref<const std::string&>();
  if (text.starts_with('(')) text.remove_prefix(1);
  return text.size() > 2 && text[0] == letter && (text[1] == ')' || text[1] == '.' || text[1] == ':');
}

bool is_set_of_choices(const Json& value) {
  if (value.is_object()) return value.contains("A") && value.contains("B");
  return value.size() > 1 && is_lettered(value[0], 'A') && is_lettered(value[1], 'B');
}

}  // namespace

ColumnName meaning_of_name(std::string_view name) {
  using Part = ColumnName::Part;
  std::vector<std::string> words = words_of_name(name);
  if (words.size() > 1 && words.back() == "key") words.pop_back();
  if (words.empty()) return {};
  const std::string& last = words.back();
  if (is_listed(kMetadataWords, last)) return {.part = Part::metadata};
  if (is_listed(kAnswerWords, last)) {
    // score_chosen is a number about an answer, and ground_truth is the answer.
    const bool is_about_answer = name.starts_with("n_") || is_listed(kMetadataWords, words.front()) ||
                                 is_listed(" is has num number min max total ", words.front());
    return {.part = Part::answer, .is_content = !is_about_answer || last != "label", .takes_numbers = !is_about_answer};
  }
  const auto any_in = [&](std::string_view list) {
    return std::ranges::any_of(words, [&](const std::string& word) { return is_listed(list, word); });
  };
  const bool is_content = is_listed(kPromptWords, last);
  if (any_in(kAnswerWords) || any_in(kPossibleAnswerWords)) return {.part = Part::answer, .is_content = is_content};
  if (!is_content && !is_listed(kPossiblePromptWords, last)) return {};
  return {.part = Part::prompt,
          .is_content = is_content,
          .takes_numbers = words.size() == 1 && is_listed(" option choice input ", last)};
}

bool is_message(const Json& value) {
  return (value.contains("role") || value.contains("from")) &&
         (value.contains("content") || value.contains("value") || value.contains("text"));
}

bool holds_content(const Json& value) {
  if (value.is_string()) {
    const std::string_view text = trim(value.get_ref<const std::string&>());
    if ((text.starts_with('[') || text.starts_with('{')) && Json::accept(text))
      return holds_content(parse_json(text, "a column"));
    return is_running_text(text) || is_code(text);
  }
  if (!value.is_structured()) return false;
  if (is_message(value) || is_set_of_choices(value)) return true;
  if (value.is_array()) return std::any_of(value.begin(), value.end(), holds_content);
  return std::ranges::any_of(value.get_ref<const Json::object_t&>(), [](const auto& member) {
    return meaning_of_name(member.first).part != ColumnName::Part::metadata && holds_content(member.second);
  });
}

}  // namespace braid::data
