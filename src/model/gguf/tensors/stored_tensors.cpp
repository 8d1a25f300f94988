#include "model/gguf/tensors/stored_tensors.h"

#include <charconv>
#include <cstring>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>
#include <ggml.h>

#include "base/arithmetic.h"
#include "base/log.h"
#include "model/architectures/read_config.h"
#include "model/builder/builder.h"
#include "model/gguf/file/header.h"
#include "model/gguf/tensors/file_form.h"

namespace braid::gguf {
namespace {

const std::map<uint32_t, QuantType> kKeptTypes{{GGML_TYPE_Q4_0, QuantType::q4_0}, {GGML_TYPE_Q4_1, QuantType::q4_1},
                                               {GGML_TYPE_Q5_0, QuantType::q5_0}, {GGML_TYPE_Q5_1, QuantType::q5_1},
                                               {GGML_TYPE_Q8_0, QuantType::q8_0}, {GGML_TYPE_Q4_K, QuantType::q4_k},
                                               {GGML_TYPE_Q5_K, QuantType::q5_k}, {GGML_TYPE_Q6_K, QuantType::q6_k}};

const ggml_type_traits& traits_of(const TensorEntry& entry) {
  return *ggml_get_type_traits(static_cast<ggml_type>(entry.type));
}

int64_t bytes_of(const TensorEntry& entry, int64_t values) {
  return values / traits_of(entry).blck_size * static_cast<int64_t>(traits_of(entry).type_size);
}

// Checks that every tensor has a known type, and bytes of its own within the file.
void check_extents(const File& file, const Header& header) {
  std::multimap<int64_t, std::pair<int64_t, std::string>> ends;
  for (const auto& [name, entry] : header.tensors) {
    if (entry.type >= GGML_TYPE_COUNT || (entry.type != GGML_TYPE_F32 && traits_of(entry).to_float == nullptr))
      throw InputError("{}: the tensor {} has the type {}, which Braid cannot decode", file.path(), excerpt(name),
                       entry.type);
    if (entry.shape.back() % traits_of(entry).blck_size != 0)
      throw InputError("{} is damaged: the rows of {} are not whole blocks of {}", file.path(), excerpt(name),
                       traits_of(entry).type_name);
    ends.insert({entry.offset, {entry.offset + bytes_of(entry, element_count(entry.shape)), name}});
  }
  for (int64_t taken = 0; const auto& [begin, extent] : ends) {
    const auto& [end, name] = extent;
    if (begin < taken) throw InputError("{} is damaged: the tensor {} overlaps another", file.path(), excerpt(name));
    if (end > file.size())
      throw InputError("{} is damaged: it ends before the tensor {} does. Was its download cut off?", file.path(),
                       excerpt(name));
    taken = end;
  }
}

// Reads ranges of one of the model's tensors, row by row, from the one or two tensors that the file has for it.
class RowReader {
 public:
  RowReader(std::shared_ptr<const File> file, const TensorSpec& tensor, FileForm form, std::vector<TensorEntry> parts)
      : file_(std::move(file)),
        form_(std::move(form)),
        parts_(std::move(parts)),
        width_(tensor.kind == TensorKind::experts ? tensor.shape[2] : tensor.elements() / tensor.shape[0]),
        rows_of_part_(tensor.shape[form_.outputs_dim] / form_.parts()),
        place_of_row_(form_.row_order.defined() ? form_.row_order.argsort() : Tensor()) {}

  int64_t width() const { return width_; }

  // Returns the type in which the engine can hold the file's own blocks, if there is one.
  QuantType kept_type() const {
    const auto kept = kKeptTypes.find(parts_[0].type);
    const bool has_one_type = parts_.back().type == parts_[0].type;
    if (kept == kKeptTypes.end() || !has_one_type || width_ % kQuantBlock != 0 || form_.column_order.defined())
      return QuantType::none;
    return kept->second;
  }

  Tensor values(int64_t first, int64_t count) const {
    const int64_t first_row = first / width_;
    Tensor rows = at::empty({ceil_div(first + count, width_) - first_row, width_}, at::kFloat);
    std::vector<char> bytes;
    for (int64_t row = 0; row < rows.size(0); ++row) {
      float* to = rows.data_ptr<float>() + row * width_;
      const TensorEntry& part = read_row(first_row + row, bytes);
      if (part.type == GGML_TYPE_F32) {
        std::memcpy(to, bytes.data(), bytes.size());
      } else {
        traits_of(part).to_float(bytes.data(), to, width_);
      }
    }
    if (form_.column_order.defined()) rows = rows.index_select(1, form_.column_order.argsort());
    if (form_.offset != 0) rows.sub_(form_.offset);
    if (form_.is_log_of_decay) rows.neg_().log_();
    return rows.view(-1).narrow(0, first - first_row * width_, count);
  }

  // A block takes the room of whole records, which for Q6_K is two bytes more than in the file.
  Tensor records(int64_t first, int64_t count) const {
    const QuantType type = kept_type();
    const int64_t group = std::max(kQuantBlock, traits_of(parts_[0]).blck_size);
    const int64_t in_file = bytes_of(parts_[0], group);
    const int64_t first_row = first / width_;
    const int64_t rows = ceil_div(first + count, width_) - first_row;
    const Tensor all = at::zeros({quantized_bytes(type, rows * width_)}, at::kByte);
    auto* to = all.data_ptr<uint8_t>();
    std::vector<char> bytes;
    for (int64_t row = 0; row < rows; ++row) {
      read_row(first_row + row, bytes);
      for (int64_t done = 0; done < std::ssize(bytes); done += in_file, to += quantized_bytes(type, group))
        std::memcpy(to, bytes.data() + done, in_file);
    }
    return all.narrow(0, quantized_bytes(type, first - first_row * width_), quantized_bytes(type, count));
  }

 private:
  // Returns the file's tensor that has the row. Each expert has its rows of the first part, then those of the second.
  const TensorEntry& read_row(int64_t row, std::vector<char>& bytes) const {
    const int64_t place = place_of_row_.defined() ? place_of_row_.const_data_ptr<int64_t>()[row] : row;
    const int64_t run = place / rows_of_part_;
    const TensorEntry& part = parts_[run % form_.parts()];
    const int64_t row_in_part = run / form_.parts() * rows_of_part_ + place % rows_of_part_;
    bytes.resize(bytes_of(part, width_));
    file_->read_at(part.offset + row_in_part * std::ssize(bytes), bytes.data(), std::ssize(bytes));
    return part;
  }

  std::shared_ptr<const File> file_;
  FileForm form_;
  std::vector<TensorEntry> parts_;
  int64_t width_;
  int64_t rows_of_part_;
  Tensor place_of_row_;
};

TensorEntry take_entry(const File& file, Header& header, const std::string& name, const Shape& shape) {
  const auto node = header.tensors.extract(name);
  if (!node) throw InputError("{} has no tensor {}, which its keys call for", file.path(), name);
  // Writers differ in whether they keep dimensions of 1.
  const auto squeezed = [](Shape sizes) {
    std::erase(sizes, 1);
    return sizes;
  };
  if (squeezed(node.mapped().shape) != squeezed(shape))
    throw InputError("{}: {} has the shape {}, and its keys call for {}", file.path(), name, node.mapped().shape,
                     shape);
  return node.mapped();
}

checkpoint::StoredTensor take_tensor(const std::shared_ptr<const File>& file, Header& header, const TensorSpec& tensor,
                                     const FileForm& form) {
  std::vector<TensorEntry> parts;
  parts.reserve(form.names.size());
  for (const std::string& name : form.names) parts.push_back(take_entry(*file, header, name, form.shape));
  const auto reader = std::make_shared<const RowReader>(file, tensor, form, parts);
  for (const TensorEntry& part : parts) {
    if (reader->width() % traits_of(part).blck_size != 0)
      throw InputError("{}: {} is in {}, which is only for matrices", file->path(), form.names[0],
                       traits_of(part).type_name);
  }
  // A download that reserved the file's size and then stopped leaves zeros.
  if (tensor.kind == TensorKind::norm && reader->values(0, tensor.elements()).eq(-form.offset).all().item<bool>())
    throw InputError("{} is damaged: {} is all zeros. Was its download cut off?", file->path(), form.names[0]);
  const auto all_are = [&](uint32_t type) { return parts.front().type == type && parts.back().type == type; };
  checkpoint::StoredPiece piece{.file = file,
                                .byte_offset = parts[0].offset,
                                .end = tensor.elements(),
                                .bytes = bytes_of(parts[0], element_count(form.shape)),
                                .decode = std::bind_front(&RowReader::values, reader)};
  if (form.offset == 0 && all_are(GGML_TYPE_BF16)) piece.dtype = DType::bf16;
  if (form.offset == 0 && all_are(GGML_TYPE_F16)) piece.dtype = DType::f16;
  const bool is_matrix =
      tensor.kind == TensorKind::linear || tensor.kind == TensorKind::embedding || tensor.kind == TensorKind::experts;
  if (is_matrix) piece.quant_type = reader->kept_type();
  if (piece.quant_type != QuantType::none) piece.records = std::bind_front(&RowReader::records, reader);
  return {tensor.shape, {piece}};
}

bool is_beyond_the_layers(std::string_view name, int64_t layers) {
  int64_t block = 0;
  if (name.starts_with("blk.")) std::from_chars(name.data() + 4, name.data() + name.size(), block);
  return block >= layers;
}

// An ignored tensor could leave the model different from the one that llama.cpp runs.
void refuse_leftovers(const File& file, const Header& header, const model::GgufMap& map, int64_t layers) {
  const bool has_prediction_blocks = header.metadata.value(map.architecture + ".nextn_predict_layers", Json(0)) != 0;
  for (const auto& [name, entry] : header.tensors) {
    if (name.starts_with("rope_f") || (has_prediction_blocks && is_beyond_the_layers(name, layers))) continue;
    throw InputError("{}: its tensor {} has no place in the model that its keys describe", file.path(), excerpt(name));
  }
}

void warn_of_widened_matrices(const File& file, const Header& header, const checkpoint::StoredTensors& stored) {
  std::map<int64_t, const TensorEntry*> by_offset;
  for (const auto& [name, entry] : header.tensors) by_offset[entry.offset] = &entry;
  std::set<std::string_view> types;
  int64_t widened = 0;
  for (const auto& [name, tensor] : stored) {
    const ggml_type_traits& traits = traits_of(*by_offset.at(tensor.pieces[0].byte_offset));
    if (!traits.is_quantized || tensor.pieces[0].quant_type != QuantType::none) continue;
    types.insert(traits.type_name);
    ++widened;
  }
  if (widened == 0) return;
  log::warn("{}: {} of its matrices in {} are dequantised as they load, so the model takes more memory than the file",
            file.path(), widened, fmt::join(types, " and "));
}

}  // namespace

checkpoint::StoredTensors stored_tensors(const Path& path, const Json& config_json) {
  const auto file = std::make_shared<const File>(path, File::Mode::read);
  const Header header = read_header(*file);
  check_extents(*file, header);
  const model::ModelConfig config = model::read_model_config(config_json, path);
  const Json with_defaults = model::text_config_with_defaults(config_json);
  model::ConfigReader reader(with_defaults, path);
  const model::GgufMap map = config.architecture->gguf(reader, config);
  const ModelSpec spec = model::build_model(config, {}).spec;
  // Sizes that a lying header makes up must not be allocated.
  int64_t elements = 0;
  for (const GroupSpec& group : spec.groups) elements += group.elements;
  if (elements < 0 || elements / 8 > file->size())
    throw InputError("{}: its keys describe {} weights, which a file of its size cannot hold", path, elements);

  Header left = header;
  checkpoint::StoredTensors stored;
  for (const GroupSpec& group : spec.groups) {
    for (const TensorSpec& tensor : group.tensors)
      stored[tensor.name] = take_tensor(file, left, tensor, file_form(tensor, config, map));
  }
  refuse_leftovers(*file, left, map, config.layers());
  warn_of_widened_matrices(*file, header, stored);
  return stored;
}

}  // namespace braid::gguf
