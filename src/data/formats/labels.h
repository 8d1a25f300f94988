#pragma once

#include "data/data_request.h"
#include "data/dataset.h"
#include "data/formats/row.h"

namespace braid::text {
struct TextFormat;
}

namespace braid::data {

// The row's tokens and labels, at full length. A chat gives several sequences where its template rewrites earlier
// turns. That is an InputError for a side of a pair. Adds to `report` what it learns on the way. `format` is null for a
// model with no tokenizer.
std::vector<LabelledTokens> label_row(Row row, const text::TextFormat* format, const DataRequest& request,
                                      DataReport& report);

}  // namespace braid::data
