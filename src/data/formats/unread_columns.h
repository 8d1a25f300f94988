#pragma once

#include <span>

#include "base/error.h"
#include "data/data_report.h"
#include "data/formats/row.h"

namespace braid::text {
class ChatTemplate;
}

namespace braid::data {

// A column's content would reach neither the model nor a reward. The fault is in how the whole file is read, so
// skip_bad_rows does not pass over it.
class LostContent : public InputError {
 public:
  using InputError::InputError;
};

// What else can read a row, besides its shape.
struct OtherReaders {
  bool compare_answers = false;                       // a reward, or whoever reads generated answers beside the row's
  bool own_reward = false;                            // the user's function or program, which gets every column
  const text::ChatTemplate* chat_template = nullptr;  // it gets every key of a message
};

// The one rule for every shape and task. `read` is what `row` was recognised as. Each column, and each key of a
// message, that is not part of it is named in `report`, or is a LostContent if it has content that `read` lacks.
void account_for_columns(const Json& row, std::span<const Row> read, const OtherReaders& others, DataReport& report);

// Names a column in the report without judging it.
void note_unread_column(const std::string& name, DataReport& report);

}  // namespace braid::data
