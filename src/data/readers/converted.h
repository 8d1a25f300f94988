#pragma once

#include <memory>

#include "base/files.h"
#include "data/readers/formats.h"
#include "data/readers/names.h"
#include "data/readers/record.h"

// What needs Arrow is read by a program of its own, braid-convert. Arrow loads over a hundred libraries, which would
// slow every command's start and stay in every rank's memory.
//
// It is given the file as standard input, and as arguments the file's name, the text unit and the known columns. It
// writes frames.
namespace braid::data {

struct Frame {
  static constexpr int64_t kEnd = -1;  // as the line. The text, if there is any, says why the file ends early

  int64_t line;
  Record::Kind kind;
  size_t text_bytes;  // which follow
};

std::unique_ptr<RecordReader> read_converted(const File& file, const std::string& name, const KnownColumns& known,
                                             TextUnit unit);

}  // namespace braid::data
