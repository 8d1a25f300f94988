#include "model/gguf/file/header.h"

#include <bit>
#include <cmath>

#include "base/arithmetic.h"

// ggml has a reader too, but some damaged files make it abort the process.
namespace braid::gguf {
namespace {

constexpr int64_t kLargestHeader = 256 << 20;
constexpr int64_t kMostKeys = 4096;
constexpr int64_t kMostTensors = 1 << 17;
constexpr int64_t kMostValues = 1 << 23;  // in all the metadata's arrays
constexpr int64_t kMostElements = int64_t{1} << 40;

class HeaderParser {
 public:
  explicit HeaderParser(const File& file) : file_(file), size_(file.size()) {}

  Header parse() {
    if (size_ < 4 || take(4) != "GGUF") throw InputError("{} is not a GGUF file. Did its download fail?", file_.path());
    if (const auto version = number<uint32_t>(); version != 2 && version != 3)
      refuse(fmt::format("its version is {}, and Braid reads little-endian files of versions 2 and 3", version));
    const int64_t tensors = count("tensors", kMostTensors);
    const int64_t keys = count("keys", kMostKeys);
    Header header;
    for (int64_t i = 0; i < keys; ++i) {
      const std::string key = text();
      if (header.metadata.contains(key)) refuse(fmt::format("it has the key {} twice", excerpt(key)));
      header.metadata[key] = value(number<uint32_t>());
    }
    for (int64_t i = 0; i < tensors; ++i) {
      const std::string name = text();
      if (!header.tensors.emplace(name, tensor(name)).second)
        refuse(fmt::format("it has the tensor {} twice", excerpt(name)));
    }
    const Json alignment = header.metadata.value("general.alignment", Json(32U));
    if (!alignment.is_number_unsigned() || alignment > 1 << 20 || !std::has_single_bit(alignment.get<uint64_t>()))
      refuse(fmt::format("general.alignment is {}, and must be a power of two", excerpt(alignment)));
    for (auto& [name, entry] : header.tensors) {
      if (entry.offset % alignment.get<int64_t>() != 0)
        refuse(fmt::format("the tensor {} is not aligned", excerpt(name)));
      entry.offset += round_up(position_, alignment.get<int64_t>());
    }
    return header;
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const { throw InputError("{} is damaged: {}", file_.path(), cause); }

  std::string_view take(int64_t bytes) {
    constexpr int64_t kReadAhead = 1 << 20;
    if (position_ + bytes > size_) refuse("it ends inside its header. Was its download cut off?");
    if (position_ + bytes > kLargestHeader) refuse("its header is over 256 MiB");
    if (const int64_t known = std::ssize(bytes_); position_ + bytes > known) {
      bytes_.resize(std::min(position_ + bytes + kReadAhead, size_));
      file_.read_at(known, bytes_.data() + known, std::ssize(bytes_) - known);
    }
    position_ += bytes;
    return std::string_view(bytes_).substr(position_ - bytes, bytes);
  }

  template <typename Number>
  Number number() {
    Number found{};
    take(sizeof found).copy(reinterpret_cast<char*>(&found), sizeof found);
    return found;
  }

  int64_t count(std::string_view what, int64_t most) {
    const auto found = number<uint64_t>();
    if (std::cmp_greater(found, most))
      refuse(fmt::format("at byte {} it claims {} {}, and the limit is {}", position_ - 8, found, what, most));
    return static_cast<int64_t>(found);
  }

  std::string text() { return std::string(take(count("bytes of text", kLargestHeader))); }

  // The shortest decimal that gives the same fp32 value is what a config had, such as 1e-05.
  template <typename Real>
  Json real() {
    const auto found = number<Real>();
    const std::string decimal = fmt::format("{}", found);
    return std::isfinite(found) ? Json::parse(decimal) : Json(decimal);
  }

  Json array() {
    constexpr uint32_t kArray = 9;
    const auto type = number<uint32_t>();
    if (type == kArray) refuse("it has an array of arrays");
    const int64_t length = count("values in an array", kMostValues - values_);
    values_ += length;
    Json items = Json::array();
    for (int64_t i = 0; i < length; ++i) items.push_back(value(type));
    return items;
  }

  Json value(uint32_t type) {
    // clang-format off
    switch (type) {
      case 0: return number<uint8_t>();
      case 1: return number<int8_t>();
      case 2: return number<uint16_t>();
      case 3: return number<int16_t>();
      case 4: return number<uint32_t>();
      case 5: return number<int32_t>();
      case 6: return real<float>();
      case 7: return number<uint8_t>() != 0;
      case 8: return text();
      case 9: return array();
      case 10: return number<uint64_t>();
      case 11: return number<int64_t>();
      case 12: return real<double>();
      default: refuse(fmt::format("before byte {} it has a value of the unknown type {}", position_, type));
    }
    // clang-format on
  }

  TensorEntry tensor(const std::string& name) {
    const auto dimensions = number<uint32_t>();
    if (dimensions == 0 || dimensions > 4)
      refuse(fmt::format("the tensor {} has {} dimensions", excerpt(name), dimensions));
    TensorEntry entry;
    for (uint32_t i = 0; i < dimensions; ++i) {
      const auto size = number<uint64_t>();
      if (size == 0 || std::cmp_greater(size, kMostElements / element_count(entry.shape)))
        refuse(fmt::format("the tensor {} has a dimension of {}", excerpt(name), size));
      entry.shape.insert(entry.shape.begin(), static_cast<int64_t>(size));
    }
    entry.type = number<uint32_t>();
    entry.offset = count("bytes before a tensor", kMostElements * 4);
    return entry;
  }

  const File& file_;
  int64_t size_;
  std::string bytes_;  // the start of the file
  int64_t position_ = 0;
  int64_t values_ = 0;
};

}  // namespace

Header read_header(const File& file) {
  return HeaderParser(file).parse();
}

std::vector<float> read_vector(const File& file, const Header& header, const std::string& name) {
  constexpr int64_t kLongest = 1 << 16;
  const auto found = header.tensors.find(name);
  if (found == header.tensors.end()) return {};
  const auto& [shape, type, offset] = found->second;
  const int64_t bytes = shape[0] * size_of(DType::f32);
  if (type != 0 || shape.size() != 1 || shape[0] > kLongest || offset + bytes > file.size())
    throw InputError("{} is damaged: {} must be a short fp32 vector within the file", file.path(), name);
  std::vector<float> values(shape[0]);
  file.read_at(offset, values.data(), bytes);
  return values;
}

}  // namespace braid::gguf
