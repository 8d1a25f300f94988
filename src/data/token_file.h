#pragma once

#include <deque>
#include <mutex>

#include "base/hash.h"
#include "data/dataset.h"

// Tokenized rows in a file: each row's tokens and labels, those that were cut off, its fields and its images; an entry
// for each row; a note; and a footer with their sizes and a checksum. Only the program that wrote one reads it, so the
// format has no version.
namespace braid::data {

// A block of rows in the file's layout.
class TokenBlock {
 public:
  void add(const StoredRow& row);

 private:
  friend class TokenFile;
  friend class TokenFileWriter;

  struct Entry {
    int64_t offset;
    int64_t line;
    int32_t tokens;
    int32_t cut_off_tokens;
    int32_t field_bytes;
    int64_t image_bytes;
    int32_t file;
    int32_t continues;
    int32_t is_desirable;
  };

  std::string bytes_;
  std::vector<Entry> entries_;
};

class TokenFileWriter {
 public:
  explicit TokenFileWriter(File& file);

  void add(TokenBlock block);
  void finish(std::string_view note);

 private:
  void write(std::string_view bytes);

  File& file_;
  File entries_;  // a scratch file for the entries until `finish`, so that memory does not grow with the rows
  Hash hash_;
  int64_t bytes_ = 0;
};

// A memory-mapped token file. The ranks of a node share one copy, which the OS can page out. Thread-safe.
class TokenFile {
 public:
  // Returns null if the file is truncated or fails its checksum.
  static std::shared_ptr<const TokenFile> open(File file);
  TokenFile(const TokenFile&) = delete;
  ~TokenFile();

  int64_t rows() const { return footer_.rows; }
  StoredRow row(int64_t index) const;
  // Returns a copy of the row's `images`, which may be large, without making them resident.
  std::string images_of(int64_t index) const;
  std::string note() const;

  // The most bytes that stay resident. Older pages are released, so that a large file does not count against
  // memory_limit.
  int64_t resident_bytes() const;

 private:
  friend class TokenFileWriter;

  struct Footer {
    int64_t rows;
    int64_t note_bytes;
    uint64_t checksum;
  };

  TokenFile(File file, Footer footer);
  const char* touch(int64_t offset, int64_t bytes) const;
  int64_t note_offset() const;

  File file_;
  int64_t bytes_;
  Footer footer_;
  char* mapped_;
  mutable std::mutex mutex_;
  mutable std::deque<int64_t> resident_windows_;
};

}  // namespace braid::data
