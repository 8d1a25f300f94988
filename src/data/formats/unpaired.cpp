#include "data/formats/unpaired.h"

#include "config/words.h"
#include "data/formats/row_parts.h"
#include "data/formats/row_shapes.h"

namespace braid::data {
namespace {

// Numbers are compared by value, since pandas writes a column of integers as floats once it has had a gap.
bool is_desirable_label(const Field& label) {
  const Json& value = label.value();
  const std::string word = value.is_string() ? fold_case(trim(label.text())) : to_line(value);
  const std::optional<double> number = config::parse_number(word);
  if (word == "true" || number == 1) return true;
  if (word == "false" || number == 0) return false;
  label.fail_expecting("true or 1 for a desirable completion, or false or 0 for an undesirable one");
}

}  // namespace

bool take_feedback(Json& row) {
  const Field fields(row);
  const std::optional<Field> label = find_filled(fields, {"label", "kto_tag"});
  if (!label && has_column(row, {"label", "kto_tag"})) {
    throw InputError(
        "field label: is missing or null: this row leaves it blank. Fill it in, or pass over such rows with "
        "--skip-bad-rows");
  }
  if (!label) {
    throw InputError(
        "field label: is missing, and it must say whether the completion is desirable; {}. If yours has another name, "
        "give it with --columns",
        list_fields(fields));
  }
  const bool is_desirable = is_desirable_label(*label);
  for (const auto& [key, value] : fields.value().items()) {
    if (const std::string name = fold_name(key); name == "label" || name == "kto_tag") row.erase(key);
  }
  return is_desirable;
}

Row recognise_completion(const Json& row) {
  Row read = recognise_row(row);
  if (const auto* plain = std::get_if<PlainText>(&read); plain != nullptr && plain->prompt.empty())
    throw InputError("field {}: has no prompt before it; give the row a prompt and a completion", plain->field);
  if (const auto* ids = std::get_if<LabelledTokens>(&read); ids != nullptr && ids->labels == ids->tokens)
    throw InputError("field {}: has no prompt; mark it with -100 in labels, or with 0 in completion_mask", ids->field);
  if (auto* chat = std::get_if<Conversation>(&read); chat != nullptr && chat->prompt_turns == 0) {
    if (chat->turns.size() < 2 || !chat->turns.back().is_answer())
      throw InputError("field {}: must be a prompt and then the assistant's turn that the label is for", chat->field);
    chat->prompt_turns = chat->turns.size() - 1;
  }
  return read;
}

}  // namespace braid::data
