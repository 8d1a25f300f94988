// braid-convert: see data/readers/converted.h.

#include <cstdio>

#include <arrow/buffer.h>
#include <arrow/io/compressed.h>
#include <arrow/io/file.h>
#include <arrow/util/compression.h>
#include <unistd.h>

#include "data/convert/checked.h"
#include "data/convert/readers.h"
#include "data/convert/workbook_rows.h"
#include "data/readers/converted.h"
#include "data/readers/text_readers.h"

namespace braid::data {
namespace {

void send(const Record& record) {
  const Frame frame{record.line, record.kind, record.text.size()};
  fwrite(&frame, sizeof(frame), 1, stdout);
  fwrite(record.text.data(), 1, record.text.size(), stdout);
  // A fault is flushed at once, since skipping the rest of an oversized row may take long.
  if (record.kind == Record::Kind::fault) fflush(stdout);
  // A write error means that the parent process has stopped reading.
  if (ferror(stdout) != 0) _exit(braid::kFailed);
}

void send_all(const std::unique_ptr<RecordReader>& reader) {
  while (const std::optional<Record> record = reader->next()) send(*record);
}

void convert(const std::string& name, TextUnit unit, const std::string& sheet, const KnownColumns& known) {
  const auto file = checked(arrow::io::ReadableFile::Open(STDIN_FILENO));
  checked(file->Seek(0));
  std::unique_ptr<arrow::util::Codec> codec;
  std::shared_ptr<arrow::io::InputStream> stream = file;
  const ReadBytes read = [&] { return checked(stream->Read(kStartBytes))->ToString(); };
  std::string start = read();
  Format format = format_of(name, start, known);
  if (format == Format::parquet) return send_all(read_parquet(file));
  if (format == Format::arrow) return send_all(read_arrow(file));
  if (format == Format::workbook) {
    const std::shared_ptr<arrow::Buffer> bytes = checked(file->ReadAt(0, checked(file->GetSize())));
    for (const Record& record : rows_of_workbook(std::string_view(*bytes), name, sheet, known)) send(record);
    return;
  }
  if (format == Format::gzip || format == Format::zstd) {
    checked(file->Seek(0));
    codec = checked(
        arrow::util::Codec::Create(format == Format::gzip ? arrow::Compression::GZIP : arrow::Compression::ZSTD));
    stream = checked(arrow::io::CompressedInputStream::Make(codec.get(), file));
    start = read();
    format = format_of(name, start, known);
  }
  if (format == Format::table) return send_all(read_table({start, read}, name, known));
  if (format == Format::json || format == Format::text)
    return send_all(read_json_or_text(format, unit, {start, read}, name));
  throw InputError("{}: is a compressed Parquet, Arrow or XLSX file, or is compressed twice; unpack it once", name);
}

}  // namespace
}  // namespace braid::data

int main(int argc, char** argv) {
  if (argc < 5) {
    fputs("braid runs this program to read tables and compressed files. To see a file's rows, use braid data.\n",
          stderr);
    return braid::kBadInput;
  }
  braid::data::Record end{.line = braid::data::Frame::kEnd};
  try {
    braid::data::convert(argv[1], braid::data::text_unit_named(argv[2]), argv[3], {argv + 4, argv + argc});
  } catch (const braid::InputError& error) {
    end.text = error.what();
  } catch (const std::exception& error) {
    end.text = fmt::format("{}: is cut off or damaged: {}", argv[1], braid::first_line(error.what()));
  }
  braid::data::send(end);
  return 0;
}
