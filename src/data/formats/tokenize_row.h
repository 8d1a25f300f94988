#pragma once

#include <functional>

#include "data/data_request.h"
#include "data/dataset.h"
#include "data/formats/row.h"

namespace braid::text {
struct TextFormat;
}

namespace braid::data {

// Tokenizes one row of a file, and passes each result to `keep`: one sample, the two sides of a pair, a chat's
// sequences, a text's chunks, or nothing. A bad row throws an InputError before anything is changed, except that
// the report has the image files that it names. Their paths are relative to `folder`.
void tokenize_row(Json row, const DataRequest& request, const text::TextFormat* text, DataReport& report,
                  const std::function<void(StoredRow row)>& keep, const Path& folder = {});

// Prepends a system turn, or returns false if the chat has one already. An empty prompt adds a turn too, which
// suppresses the template's default system prompt.
bool add_system_turn(Conversation& chat, const std::string& prompt);

}  // namespace braid::data
