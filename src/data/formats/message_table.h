#pragma once

#include <memory>

#include "data/formats/columns.h"

namespace braid::data {

// Whether the row is a single message with the id of its conversation.
bool is_message_row(const Json& row);

// Groups message rows, wherever they are in the file, into one record for each conversation. `first` is the record that
// was already read. A bad row is always an InputError, since skipping it would leave a conversation incomplete.
std::unique_ptr<RecordReader> gather_conversations(Record first, RecordReader& rest, const std::string& name,
                                                   const Columns& columns, std::set<std::string>& used_columns);

}  // namespace braid::data
