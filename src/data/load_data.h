#pragma once

#include "data/data_request.h"
#include "data/dataset.h"

namespace braid::text {
struct TextFormat;
}

namespace braid::data {

struct LoadedData {
  Dataset dataset;
  DataReport report;
};

// The rows in file order, from the cache or tokenized on all cores. `text` is null for a model with no tokenizer.json,
// which can take pre-tokenized rows only. A bad row is an InputError that names its file, line and field, and so is
// data that leaves no row to train on.
LoadedData load_data(const DataRequest& request, const text::TextFormat* text);
// The same, from the fields that a dataset has kept.
LoadedData load_again(const Dataset& kept, const DataRequest& request, const text::TextFormat* text);

// Of `columns` and `system_prompt`. For a command's main data only: its evaluation data may have other shapes.
void refuse_idle_options(const DataRequest& request, const DataReport& report);

}  // namespace braid::data
