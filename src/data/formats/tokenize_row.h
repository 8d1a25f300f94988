#pragma once

#include <functional>

#include "data/data_request.h"
#include "data/dataset.h"
#include "data/formats/row.h"

namespace braid::text {
struct TextFormat;
}

namespace braid::data {

// Gives `keep` what a file's row becomes: a sample, a pair's two, a chat's sequences, a text's chunks, or none.
// A bad row is an InputError, and has then changed nothing.
void tokenize_row(Json row, const DataRequest& request, const text::TextFormat* text, DataReport& report,
                  const std::function<void(StoredRow row)>& keep);

// False if the chat has a system turn already. An empty prompt is a turn too, which keeps a template's own out.
bool add_system_turn(Conversation& chat, const std::string& prompt);

}  // namespace braid::data
