#pragma once

#include "data/data_request.h"
#include "data/dataset.h"
#include "data/formats/row.h"

namespace braid::text {
struct TextFormat;
}

namespace braid::data {

// Returns the row's tokens and labels, not yet truncated. A chat gives several sequences if its template rewrites
// earlier turns, which is an InputError for a side of a preference pair. Updates `report`. `format` is null for a model
// with no tokenizer.
std::vector<LabelledTokens> label_row(Row row, const text::TextFormat* format, const DataRequest& request,
                                      DataReport& report);

}  // namespace braid::data
