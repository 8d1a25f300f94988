#pragma once

#include "data/data_request.h"
#include "data/dataset.h"
#include "data/row.h"

namespace braid {

struct TextFormat;

// The row's tokens and labels, at full length. Adds to `report` what it learns on the way. `format` is null for a
// model with no tokenizer.
LabelledTokens label_row(Row row, const TextFormat* format, TrainOn train_on, DataReport& report);

}  // namespace braid
