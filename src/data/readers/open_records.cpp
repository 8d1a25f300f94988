#include "base/home.h"
#include "data/readers/converted.h"
#include "data/readers/sources.h"
#include "data/readers/text_readers.h"

namespace braid::data {

std::unique_ptr<RecordReader> open_records(const DataFile& file, const KnownColumns& known, TextUnit unit) {
  const auto opened = std::make_shared<File>(file.path, File::Mode::read);
  const ReadBytes read = [opened] { return opened->read_up_to(kStartBytes); };
  std::string bytes = read();
  const Format format = format_of(file.name, bytes, known);
  if (format == Format::json || format == Format::text)
    return read_json_or_text(format, unit, {bytes, read}, file.name);
  if (std::filesystem::is_regular_file(file.path)) return read_converted(*opened, file, known, unit);
  // A pipe is copied to a scratch file, since Parquet is read from its end and the pipe's start is already consumed.
  File copy = scratch_file();
  for (; !bytes.empty(); bytes = read()) append_to_scratch(copy, bytes);
  return read_converted(copy, file, known, unit);
}

}  // namespace braid::data
