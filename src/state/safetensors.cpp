#include "state/safetensors.h"

#include <array>
#include <bit>

#include <fmt/ranges.h>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/json.h"

namespace braid {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<std::string_view, 3> kTypeNames{"F32", "BF16", "F16"};
constexpr uint64_t kLongestHeader = 100'000'000;  // the format's own limit
constexpr std::string_view kIndexName = "model.safetensors.index.json";

// With sorted keys, since Json's lookups are linear and a header may be long.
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

// Empty unless the entry has a list of sizes under `key`.
std::optional<Shape> sizes_of(const Header& entry, const char* key) {
  const auto is_size = [](const Header& size) {
    return size.is_number_unsigned() && size.get<uint64_t>() < (1ULL << 60);
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size))
    return std::nullopt;
  return list->get<Shape>();
}

StoredTensor read_entry(const std::shared_ptr<const File>& file, int64_t data_begin, const std::string& name,
                        const Header& entry) {
  const std::optional<Shape> shape = sizes_of(entry, "shape");
  const std::optional<Shape> offsets = sizes_of(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || !entry.contains("dtype") || !entry["dtype"].is_string()) {
    throw InputError("{}: tensor {} lacks a valid dtype, shape or data_offsets", file->path(), name);
  }
  const auto type_name = entry["dtype"].get<std::string>();
  const auto* type = std::ranges::find(kTypeNames, type_name);
  if (type == kTypeNames.end()) {
    throw InputError("{}: tensor {} is {}; only {} can be read", file->path(), name, type_name,
                     fmt::join(kTypeNames, ", "));
  }
  const auto dtype = static_cast<DType>(type - kTypeNames.begin());
  int64_t bytes = size_of(dtype);
  const bool overflows =
      std::ranges::any_of(*shape, [&](int64_t size) { return __builtin_mul_overflow(bytes, size, &bytes); });
  if (overflows || bytes != offsets->at(1) - offsets->at(0)) {
    throw InputError("{}: tensor {} of shape {} in {} cannot be the bytes {} to {}", file->path(), name, *shape,
                     type_name, offsets->at(0), offsets->at(1));
  }
  return {*shape, {{file, data_begin + offsets->at(0), dtype, 0, bytes / size_of(dtype)}}};
}

void check_coverage(const File& file, int64_t data_begin, const StoredTensors& tensors) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> extents;
  for (const auto& [name, tensor] : tensors) {
    const StoredPiece& piece = tensor.pieces[0];
    extents.emplace_back(piece.byte_offset, piece.byte_offset + piece.end * size_of(piece.dtype), name);
  }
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

int64_t bytes_of(const TensorToWrite& tensor, DType dtype) {
  return element_count(tensor.shape) * size_of(dtype);
}

}  // namespace

StoredTensors read_safetensors(const Path& path) {
  const auto file = std::make_shared<const File>(path, File::Mode::read);
  int64_t data_begin = 0;
  const Header header = read_header(*file, data_begin);
  StoredTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") tensors[name] = read_entry(file, data_begin, name, entry);
  }
  check_coverage(*file, data_begin, tensors);
  return tensors;
}

SafetensorsImage::SafetensorsImage(std::vector<TensorToWrite> tensors, DType dtype)
    : tensors_(std::move(tensors)), dtype_(dtype) {
  Header header{{"__metadata__", {{"format", "pt"}}}};
  for (const TensorToWrite& tensor : tensors_) {
    const int64_t begin = std::exchange(data_bytes_, data_bytes_ + bytes_of(tensor, dtype));
    header[tensor.name] = {{"dtype", kTypeNames[static_cast<int>(dtype)]},
                           {"shape", tensor.shape},
                           {"data_offsets", {begin, data_bytes_}}};
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
  header_ = std::string(length.begin(), length.end()) + text;
}

void SafetensorsImage::produce(const ByteSink& sink) const {
  sink(header_);
  for (const TensorToWrite& tensor : tensors_) {
    int64_t written = 0;
    tensor.produce([&](const Tensor& next) {
      written += next.numel();
      for (const Tensor& chunk : next.view(-1).split(kStagedElements)) {
        const Tensor staged = chunk.to(at::kCPU, ops::scalar_type(dtype_));
        sink({static_cast<const char*>(staged.data_ptr()), staged.nbytes()});
      }
    });
    expect(written == element_count(tensor.shape), "a written tensor has the shape that it declared");
  }
}

void write_safetensors(const Path& path, std::span<const TensorToWrite> tensors, DType dtype) {
  const SafetensorsImage image({tensors.begin(), tensors.end()}, dtype);
  check_room_for(path, image.bytes());
  File file(path, File::Mode::create);
  image.produce([&](std::string_view next) { file.write(next); });
  file.sync();
}

bool has_model_weights(const Path& folder) {
  return std::filesystem::exists(folder / "model.safetensors") || std::filesystem::exists(folder / kIndexName);
}

StoredTensors read_model_weights(const Path& folder) {
  const Path index_path = folder / kIndexName;
  if (std::filesystem::exists(folder / "model.safetensors")) return read_safetensors(folder / "model.safetensors");
  if (!std::filesystem::exists(index_path)) {
    throw InputError("{} has no model.safetensors or {}. Other formats are not read; --init random needs no weights",
                     folder, kIndexName);
  }
  const Json index = read_json_object(index_path);
  const Json* files = find_member(index, "weight_map");
  if (files == nullptr || !files->is_object()) throw InputError("{}: has no weight_map", index_path);
  std::map<std::string, StoredTensors> shards;
  StoredTensors tensors;
  for (const auto& [name, file] : files->items()) {
    if (!file.is_string()) throw InputError("{}: weight_map gives {} no file name", index_path, name);
    const auto [shard, is_new] = shards.try_emplace(file.get<std::string>());
    if (is_new) shard->second = read_safetensors(folder / shard->first);
    if (!shard->second.contains(name))
      throw InputError("{}: says that {} is in {}, which lacks it", index_path, name, shard->first);
    tensors[name] = shard->second[name];
  }
  return tensors;
}

void write_model_weights(const Path& folder, std::span<const TensorToWrite> tensors, DType dtype, int64_t shard_bytes) {
  std::vector<std::vector<TensorToWrite>> shards(1);
  int64_t total = 0;
  for (int64_t filled = 0; const TensorToWrite& tensor : tensors) {
    if (filled > 0 && filled + bytes_of(tensor, dtype) > shard_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(tensor);
    filled += bytes_of(tensor, dtype);
    total += bytes_of(tensor, dtype);
  }
  Header files;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shards.size() == 1 ? "model.safetensors"
                                                : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    write_safetensors(folder / name, shards[i], dtype);
    for (const TensorToWrite& tensor : shards[i]) files[tensor.name] = name;
  }
  if (shards.size() > 1)
    write_json(folder / kIndexName, {{"metadata", {{"total_size", total}}}, {"weight_map", Json(files)}});
}

}  // namespace braid
