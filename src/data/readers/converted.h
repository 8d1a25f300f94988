#pragma once

#include <memory>

#include "base/files.h"
#include "data/readers/formats.h"
#include "data/readers/names.h"
#include "data/readers/record.h"
#include "data/readers/sources.h"

// Formats that need Arrow are read by a separate program, braid-convert. Arrow loads over a hundred libraries, which
// would slow every command's start and stay in every rank's memory.
//
// braid-convert gets the file as standard input, and the file's name, the text unit and the known columns as arguments.
// It writes a Frame and its text to standard output for each record.
namespace braid::data {

struct Frame {
  static constexpr int64_t kEnd = -1;  // the `line` of the last frame. Its text, if any, says why the file ends early

  int64_t line;
  Record::Kind kind;
  size_t text_bytes;  // the length of the text that follows the frame
};

std::unique_ptr<RecordReader> read_converted(const File& file, const DataFile& named, const KnownColumns& known,
                                             TextUnit unit);

}  // namespace braid::data
