#pragma once

#include <span>

#include "base/error.h"
#include "data/data_report.h"
#include "data/formats/row.h"

namespace braid::text {
class ChatTemplate;
}

namespace braid::data {

// Thrown if a column's content would reach neither the model nor a reward. The fault is in how the whole file is read,
// so skip_bad_rows does not skip it.
class LostContent : public InputError {
 public:
  using InputError::InputError;
};

// The consumers of a row's columns, besides its shape.
struct ColumnConsumers {
  bool compare_answers = false;                       // a reward or a user compares generated answers with the row's
  bool own_reward = false;                            // the user's function or program, which gets every column
  bool awaits_image = false;                          // the model takes images, and no column has given it one
  const text::ChatTemplate* chat_template = nullptr;  // the template gets every key of a message
};

// Checks that no content is dropped silently, for every shape and task. `read` is what `row` was recognised as. Each
// column or message key that is not part of it is listed in `report`, or throws LostContent if it has content that
// `read` lacks.
void check_unread_columns(const Json& row, std::span<const Row> read, const ColumnConsumers& others,
                          DataReport& report);

// Lists a column as unread in the report, without checking its content.
void note_unread_column(const std::string& name, DataReport& report);

}  // namespace braid::data
