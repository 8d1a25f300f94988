#include "data/token_file.h"

#include <algorithm>
#include <cstring>

#include <sys/mman.h>

#include "base/arithmetic.h"
#include "base/home.h"

namespace braid::data {
namespace {

// The most that the OS maps on one page fault.
constexpr int64_t kWindowBytes = 2 << 20;
constexpr int64_t kResidentWindows = 16;

template <typename Plain>
std::string_view as_text(std::span<const Plain> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

void append(File& file, std::string_view bytes) {
  try {
    append_to_scratch(file, bytes);
  } catch (const RunError& error) {
    throw RunError("{}. It is for the tokenized data, and BRAID_HOME names another place", error.what());
  }
}

}  // namespace

void TokenBlock::add(const StoredRow& row) {
  const Sample cut_off = row.feedback.cut_off;
  entries_.push_back({.offset = std::ssize(bytes_),
                      .line = row.line,
                      .tokens = static_cast<int32_t>(row.sample.tokens.size()),
                      .cut_off_tokens = static_cast<int32_t>(cut_off.tokens.size()),
                      .field_bytes = static_cast<int32_t>(row.fields.size()),
                      .image_bytes = std::ssize(row.images),
                      .file = row.file,
                      .continues = row.continues ? 1 : 0,
                      .is_desirable = row.feedback.is_desirable ? 1 : 0});
  bytes_.append(as_text(row.sample.tokens)).append(as_text(row.sample.labels));
  bytes_.append(as_text(cut_off.tokens)).append(as_text(cut_off.labels)).append(row.fields).append(row.images);
  bytes_.resize(round_up(std::ssize(bytes_), alignof(Entry)));
}

TokenFileWriter::TokenFileWriter(File& file) : file_(file), entries_(scratch_file()) {}

void TokenFileWriter::write(std::string_view bytes) {
  append(file_, bytes);
  hash_.add(bytes);
  bytes_ += std::ssize(bytes);
}

void TokenFileWriter::add(TokenBlock block) {
  for (TokenBlock::Entry& entry : block.entries_) entry.offset += bytes_;
  append(entries_, as_text<TokenBlock::Entry>(block.entries_));
  write(block.bytes_);
}

void TokenFileWriter::finish(std::string_view note) {
  const int64_t entry_bytes = entries_.size();
  std::string chunk;
  for (int64_t done = 0; done < entry_bytes; done += std::ssize(chunk)) {
    chunk.resize(std::min(kWindowBytes, entry_bytes - done));
    entries_.read_at(done, chunk.data(), std::ssize(chunk));
    write(chunk);
  }
  write(note);
  const std::array sizes{entry_bytes / int64_t{sizeof(TokenBlock::Entry)}, int64_t{std::ssize(note)}};
  write(as_text<int64_t>(sizes));
  const uint64_t checksum = hash_.value();
  append(file_, as_text<uint64_t>({&checksum, 1}));
}

std::shared_ptr<const TokenFile> TokenFile::open(File file) {
  Footer footer{};
  const int64_t bytes = file.size();
  if (bytes < int64_t{sizeof(footer)}) return nullptr;
  file.read_at(bytes - sizeof(footer), &footer, sizeof(footer));
  if (Hash().add(file, 0, bytes - sizeof(footer.checksum)).value() != footer.checksum) return nullptr;
  return std::shared_ptr<const TokenFile>(new TokenFile(std::move(file), footer));
}

TokenFile::TokenFile(File file, Footer footer)
    : file_(std::move(file)),
      bytes_(file_.size()),
      footer_(footer),
      mapped_(static_cast<char*>(mmap(nullptr, bytes_, PROT_READ, MAP_SHARED, file_.descriptor(), 0))) {
  if (mapped_ == MAP_FAILED) throw RunError("{}: cannot be mapped: {}", file_.path(), std::strerror(errno));
}

TokenFile::~TokenFile() {
  munmap(mapped_, bytes_);
}

int64_t TokenFile::note_offset() const {
  return bytes_ - sizeof(Footer) - footer_.note_bytes;
}

std::string TokenFile::note() const {
  return {mapped_ + note_offset(), static_cast<size_t>(footer_.note_bytes)};
}

StoredRow TokenFile::row(int64_t index) const {
  using Entry = TokenBlock::Entry;
  const auto& entry =
      *reinterpret_cast<const Entry*>(touch(note_offset() - (rows() - index) * sizeof(Entry), sizeof(Entry)));
  const size_t count = entry.tokens;
  const size_t cut = entry.cut_off_tokens;
  const auto* tokens =
      reinterpret_cast<const int32_t*>(touch(entry.offset, 2 * (count + cut) * sizeof(int32_t) + entry.field_bytes));
  const int32_t* cut_off = tokens + 2 * count;
  const auto* fields = reinterpret_cast<const char*>(cut_off + 2 * cut);
  return {.sample = {.tokens = {tokens, count}, .labels = {tokens + count, count}},
          .fields = {fields, static_cast<size_t>(entry.field_bytes)},
          .images = {fields + entry.field_bytes, static_cast<size_t>(entry.image_bytes)},
          .file = entry.file,
          .line = entry.line,
          .continues = entry.continues != 0,
          .feedback = {.is_desirable = entry.is_desirable != 0, .cut_off = {{cut_off, cut}, {cut_off + cut, cut}}}};
}

std::string TokenFile::images_of(int64_t index) const {
  const std::string_view mapped = row(index).images;
  std::string images(mapped.size(), '\0');
  file_.read_at(mapped.data() - mapped_, images.data(), std::ssize(images));
  return images;
}

int64_t TokenFile::resident_bytes() const {
  return std::min(bytes_, kResidentWindows * kWindowBytes);
}

// Returns a pointer to the range, and releases the oldest windows beyond kResidentWindows. Pointers into a released
// window stay valid: it is paged in again when it is read.
const char* TokenFile::touch(int64_t offset, int64_t bytes) const {
  if (bytes_ <= resident_bytes()) return mapped_ + offset;
  const std::scoped_lock held(mutex_);
  for (int64_t start = offset / kWindowBytes * kWindowBytes; start < offset + bytes; start += kWindowBytes) {
    if (std::ranges::count(resident_windows_, start) > 0) continue;
    resident_windows_.push_back(start);
    if (std::ssize(resident_windows_) <= kResidentWindows) continue;
    const int64_t oldest = resident_windows_.front();
    resident_windows_.pop_front();
    madvise(mapped_ + oldest, std::min(kWindowBytes, bytes_ - oldest), MADV_DONTNEED);
  }
  return mapped_ + offset;
}

}  // namespace braid::data
