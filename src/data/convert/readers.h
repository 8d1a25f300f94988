#pragma once

#include <memory>

#include <arrow/io/type_fwd.h>

#include "data/readers/names.h"
#include "data/readers/record.h"
#include "data/readers/text_input.h"

namespace braid::data {

// Reads CSV, with whichever separator its header has. Every cell is a string, or null if it is empty.
std::unique_ptr<RecordReader> read_table(TextInput input, const std::string& name, const KnownColumns& known);

std::unique_ptr<RecordReader> read_parquet(const std::shared_ptr<arrow::io::RandomAccessFile>& file);
// Reads Arrow's own format, in which the datasets library's save_to_disk writes.
std::unique_ptr<RecordReader> read_arrow(const std::shared_ptr<arrow::io::RandomAccessFile>& file);

}  // namespace braid::data
