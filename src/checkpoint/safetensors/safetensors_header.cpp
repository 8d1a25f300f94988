#include "checkpoint/safetensors/safetensors_header.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/json.h"

namespace braid::checkpoint {
namespace {

constexpr uint64_t kLongestHeader = 100'000'000;  // the format's own limit

// This type has sorted keys. Json's lookups are linear, and a header may be long.
using Header = nlohmann::json;

Header read_header(const File& file, int64_t& data_begin) {
  uint64_t length = 0;
  if (file.size() < 8) throw InputError("{}: too short for a safetensors file; was it cut off?", file.path());
  file.read_at(0, &length, 8);
  if (length > std::min<uint64_t>(kLongestHeader, file.size() - 8)) {
    throw InputError(
        "{}: claims a header of {} bytes in a file of {}. It is cut off, or not a safetensors file (a Git LFS "
        "pointer?)",
        file.path(), length, file.size());
  }
  std::string text(length, '\0');
  file.read_at(8, text.data(), std::ssize(text));
  Header header = Header::parse(text, nullptr, false);
  if (!header.is_object()) throw InputError("{}: its safetensors header is not a JSON object", file.path());
  data_begin = 8 + std::ssize(text);
  return header;
}

// Returns the list of sizes under `key`, or nullopt if the entry has no valid one.
std::optional<Shape> sizes_of(const Header& entry, const char* key) {
  const auto is_size = [](const Header& size) {
    return size.is_number_unsigned() && size.get<uint64_t>() < (1ULL << 60);
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size))
    return std::nullopt;
  return list->get<Shape>();
}

HeaderEntry read_entry(const File& file, int64_t data_begin, const std::string& name, const Header& entry) {
  const std::optional<Shape> shape = sizes_of(entry, "shape");
  const std::optional<Shape> offsets = sizes_of(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || !entry.contains("dtype") || !entry["dtype"].is_string()) {
    throw InputError("{}: tensor {} lacks a valid dtype, shape or data_offsets", file.path(), name);
  }
  const auto type_name = entry["dtype"].get<std::string>();
  const bool is_fp8 = type_name == kSafetensorsFp8;
  const bool is_u8 = type_name == "U8";
  const auto* type = std::ranges::find(kSafetensorsTypes, is_fp8 || is_u8 ? "F32" : type_name);
  if (type == kSafetensorsTypes.end()) {
    throw InputError("{}: tensor {} is {}; only {} and {} can be read", file.path(), name, type_name,
                     fmt::join(kSafetensorsTypes, ", "), kSafetensorsFp8);
  }
  const auto dtype = static_cast<DType>(type - kSafetensorsTypes.begin());
  int64_t bytes = is_fp8 || is_u8 ? 1 : size_of(dtype);
  bool overflows = false;
  for (const int64_t size : *shape) {
    overflows = __builtin_mul_overflow(bytes, size, &bytes);
    if (overflows) break;
  }
  if (overflows || bytes != offsets->at(1) - offsets->at(0)) {
    throw InputError("{}: tensor {} of shape {} in {} cannot be the bytes {} to {}", file.path(), name, *shape,
                     type_name, offsets->at(0), offsets->at(1));
  }
  return {.name = name,
          .shape = *shape,
          .dtype = dtype,
          .offset = data_begin + offsets->at(0),
          .bytes = bytes,
          .is_fp8 = is_fp8,
          .is_u8 = is_u8};
}

void check_coverage(const File& file, int64_t data_begin, const std::vector<HeaderEntry>& entries) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> extents;
  extents.reserve(entries.size());
  for (const HeaderEntry& entry : entries) extents.emplace_back(entry.offset, entry.offset + entry.bytes, entry.name);
  std::ranges::sort(extents);
  int64_t covered = data_begin;
  for (const auto& [begin, end, name] : extents) {
    if (begin != covered)
      throw InputError("{}: tensor {} overlaps the one before it, or leaves a gap", file.path(), name);
    covered = end;
  }
  if (covered != file.size()) {
    throw InputError("{}: its header describes {} bytes and the file has {}{}", file.path(), covered, file.size(),
                     covered > file.size() ? "; it is truncated" : "");
  }
}

}  // namespace

std::vector<HeaderEntry> read_safetensors_header(const File& file) {
  int64_t data_begin = 0;
  const Header header = read_header(file, data_begin);
  std::vector<HeaderEntry> entries;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") entries.push_back(read_entry(file, data_begin, name, entry));
  }
  check_coverage(file, data_begin, entries);
  return entries;
}

}  // namespace braid::checkpoint
