#include <array>

#include <zip.h>

#include "data/convert/workbook_rows.h"
#include "tests/fuzz/fuzzer.h"

// The input is a workbook's XML parts, with a NUL after each. They are zipped here, since a changed byte of an archive
// would only fail its checksum.
void try_input(std::string_view input) {
  constexpr std::array kParts{"xl/_rels/workbook.xml.rels", "xl/workbook.xml", "xl/styles.xml", "xl/sharedStrings.xml",
                              "xl/worksheets/sheet1.xml"};
  zip_source_t* memory = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  zip_source_keep(memory);
  zip_t* archive = zip_open_from_source(memory, ZIP_TRUNCATE, nullptr);
  for (const char* name : kParts) {
    const std::string_view xml = input.substr(0, input.find('\0'));
    input.remove_prefix(std::min(input.size(), xml.size() + 1));
    zip_set_file_compression(archive,
                             zip_file_add(archive, name, zip_source_buffer(archive, xml.data(), xml.size(), 0), 0),
                             ZIP_CM_STORE, 0);
  }
  zip_close(archive);
  zip_stat_t zipped;
  zip_source_stat(memory, &zipped);
  std::string bytes(zipped.size, '\0');
  zip_source_open(memory);
  zip_source_read(memory, bytes.data(), bytes.size());
  zip_source_close(memory);
  zip_source_free(memory);
  for (const braid::data::Record& row : braid::data::rows_of_workbook(bytes, "fuzz", "", {"question", "answer"}))
    require(!row.text.empty());
}
