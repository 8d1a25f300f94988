#pragma once

#include <memory>

#include "data/readers/formats.h"
#include "data/readers/record.h"
#include "data/readers/text_input.h"

namespace braid::data {

// Reads Format::json (JSONL, an array or indented objects) or Format::text, in which each `unit` is a row.
std::unique_ptr<RecordReader> read_json_or_text(Format format, TextUnit unit, TextInput input, std::string name);

}  // namespace braid::data
