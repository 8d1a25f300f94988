#pragma once

#include <memory>

#include "data/formats/columns.h"

namespace braid::data {

// Whether it is one message, with the id of its conversation.
bool is_message_row(const Json& row);

// Puts such rows together, wherever in the file they are, into a record for each conversation. `first` has been read.
// A row that belongs to no known conversation cannot be skipped, since one would lack it, and is an InputError.
std::unique_ptr<RecordReader> gather_conversations(Record first, RecordReader& rest, const std::string& name,
                                                   const Columns& columns, std::set<std::string>& used_columns);

}  // namespace braid::data
