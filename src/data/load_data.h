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

// Returns the rows in file order, from the cache or tokenized on all cores. `text` is null for a model with no
// tokenizer.json, which can take pre-tokenized rows only. A bad row throws an InputError that names its file, line and
// field. Data that leaves no row to train on throws one too.
LoadedData load_data(const DataRequest& request, const text::TextFormat* text);
// Like load_data, but tokenizes the original rows that `kept` has stored.
LoadedData retokenize(const Dataset& kept, const DataRequest& request, const text::TextFormat* text);

// Throws if `columns` or `system_prompt` had no effect. Call it for a command's main data only, since its evaluation
// data may have other row shapes.
void refuse_unused_options(const DataRequest& request, const DataReport& report);

}  // namespace braid::data
