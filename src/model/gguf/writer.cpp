#include "model/gguf/writer.h"

#include <bit>
#include <ranges>

#include "base/log.h"

namespace braid::gguf {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kVersion = 3;
constexpr int64_t kAlignment = 32;  // what readers assume where general.alignment is absent
constexpr int64_t kValuesPerWrite = int64_t{1} << 20;

int64_t aligned(int64_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

template <typename T>
constexpr uint32_t type_tag() {
  if (std::is_same_v<T, uint32_t>) return 4;
  if (std::is_same_v<T, int32_t>) return 5;
  if (std::is_same_v<T, float>) return 6;
  if (std::is_same_v<T, bool>) return 7;
  return std::is_same_v<T, std::string> ? 8 : 9;
}

struct Header {
  std::string bytes = "GGUF";

  template <typename Number>
    requires std::is_arithmetic_v<Number>
  void put(Number number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  void put(const std::string& text) {
    put<uint64_t>(text.size());
    bytes += text;
  }

  template <typename Item>
  void put(const std::vector<Item>& items) {
    put(type_tag<Item>());
    put<uint64_t>(items.size());
    for (const Item& item : items) put(item);
  }
};

int64_t stored_bytes(const FileTensor& tensor) {
  return tensor.type->bytes_of(element_count(tensor.shape));
}

std::string header_of(const Metadata& metadata, const std::vector<FileTensor>& tensors) {
  Header header;
  header.put(kVersion);
  header.put<uint64_t>(tensors.size());
  header.put<uint64_t>(metadata.size());
  const auto put_tagged = [&]<typename T>(const T& value) {
    header.put(type_tag<T>());
    header.put(value);
  };
  for (const auto& [key, value] : metadata) {
    header.put(key);
    std::visit(put_tagged, value);
  }
  int64_t offset = 0;
  for (const FileTensor& tensor : tensors) {
    header.put(tensor.name);
    header.put<uint32_t>(tensor.shape.size());
    for (const int64_t size : std::views::reverse(tensor.shape)) header.put(size);
    header.put(tensor.type->id);
    header.put(offset);
    offset += aligned(stored_bytes(tensor));
  }
  header.bytes.resize(aligned(std::ssize(header.bytes)));
  return std::move(header.bytes);
}

void write_tensor(File& file, const FileTensor& tensor) {
  std::string encoded;
  int64_t written = 0;
  tensor.produce(*tensor.type, [&](std::span<const float> rows) {
    for (int64_t first = 0; first < std::ssize(rows); first += kValuesPerWrite) {
      const int64_t count = std::min<int64_t>(kValuesPerWrite, std::ssize(rows) - first);
      encoded.resize(tensor.type->bytes_of(count));
      tensor.type->encode(rows.subspan(first, count), encoded.data());
      file.write(encoded);
      written += std::ssize(encoded);
    }
  });
  expect(written == stored_bytes(tensor), "a tensor gives as many values as its shape has");
  file.write(std::string(aligned(written) - written, '\0'));
}

}  // namespace

int64_t write_gguf(const Path& path, const Metadata& metadata, const std::vector<FileTensor>& tensors) {
  const std::string header = header_of(metadata, tensors);
  int64_t total = std::ssize(header);
  for (const FileTensor& tensor : tensors) total += aligned(stored_bytes(tensor));
  check_room_for(path, total);

  File file(path, File::Mode::create);
  file.write(header);
  for (const FileTensor& tensor : tensors) {
    log::status(fmt::format("{} {}", log::bar(static_cast<double>(file.size()) / total, 30), tensor.name));
    write_tensor(file, tensor);
  }
  file.sync();
  log::status("");
  return total;
}

}  // namespace braid::gguf
