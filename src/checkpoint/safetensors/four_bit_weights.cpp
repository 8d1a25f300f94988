#include "checkpoint/safetensors/four_bit_weights.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include "backend/device/context.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "base/json.h"

namespace braid::checkpoint {
namespace {

// The tensor with a matrix's name, then this, and then nf4 or fp4, holds JSON that describes the matrix.
constexpr std::string_view kStateMark = ".quant_state.bitsandbytes__";

// Values that share a scale in each block. `indices` and the result are of the elements from `first` on.
struct BlockCode {
  StoredTensor code_book;
  StoredTensor scales;
  int64_t block;

  Tensor decode(const Tensor& indices, int64_t first) const {
    const Tensor blocks = at::arange(first, first + indices.numel(), at::kLong).floor_divide(block) - first / block;
    const Tensor of_blocks = scales.read_rows(first / block, blocks[-1].item<int64_t>() + 1);
    return code_book.read_all().index_select(0, indices.to(at::kLong)) * of_blocks.index_select(0, blocks);
  }
};

Tensor bytes_of(const StoredPiece& piece, int64_t first, int64_t count) {
  Tensor bytes = at::empty({count}, at::kByte);
  piece.file->read_at(piece.byte_offset + first, bytes.data_ptr(), count);
  return bytes;
}

class PackedMatrix {
 public:
  PackedMatrix(StoredTensors& stored, const std::string& state_name)
      : stored_(&stored),
        name_(state_name.substr(0, state_name.find(kStateMark))),
        where_(fmt::format("{}: the 4-bit tensor {}", stored.at(state_name).path(), name_)) {
    constexpr int64_t kLongestState = 4096;
    const StoredPiece piece = stored.extract(state_name).mapped().pieces[0];
    std::string text(std::min(piece.bytes, kLongestState), '\0');
    piece.file->read_at(piece.byte_offset, text.data(), std::ssize(text));
    state_ = parse_json(text, where_);
    if (!state_.is_object()) throw InputError("{} has a quant_state that is not an object", where_);
    parts_.push_back(piece);
  }

  const std::string& name() const { return name_; }

  StoredTensor unpack() {
    const Json sizes = state_.value("shape", Json());
    if (!sizes.is_array() || sizes.size() != 2) throw InputError("{} is not a matrix", where_);
    const Shape shape{size_in(sizes[0]), size_in(sizes[1])};
    const int64_t count = element_count(shape);
    const int64_t block = size_in(state_.value("blocksize", Json()));
    const BlockCode code{take(".quant_map", 16, 4), take_scales(ceil_div(count, block)), block};
    const StoredPiece packed = take("", ceil_div(count, 2), 1).pieces[0];
    const Json type_name = state_.value("dtype", Json());
    const DType dtype = type_name == "bfloat16" ? DType::bf16 : type_name == "float16" ? DType::f16 : DType::f32;

    // The other parts stay as empty pieces, so that the model's hash covers them.
    std::ranges::reverse(parts_);
    for (StoredPiece& part : parts_) {
      part.begin = part.end = count;
      part.dtype = dtype;
    }
    parts_[0].begin = 0;
    parts_[0].decode = [=](int64_t first, int64_t wanted) {
      const Tensor bytes = bytes_of(packed, first / 2, ceil_div(first + wanted, 2) - first / 2);
      const Tensor indices = at::stack({bytes.floor_divide(16), bytes % 16}, 1).view(-1).narrow(0, first % 2, wanted);
      return code.decode(indices, first).to(ops::scalar_type(dtype)).to(at::kFloat);
    };
    return {shape, parts_};
  }

 private:
  int64_t size_in(const Json& size) const {
    if (!size.is_number_unsigned() || size == 0 || size > INT32_MAX)
      throw InputError("{} has {} as a size in its quant_state", where_, excerpt(size));
    return size.get<int64_t>();
  }

  // Bytes may be stored under any type, as they are for FSDP. Other parts are vectors of fp32.
  StoredTensor take(const std::string& suffix, int64_t count, int64_t width) {
    auto found = stored_->extract(name_ + suffix);
    if (found.empty() || found.mapped().pieces[0].bytes != count * width ||
        (width > 1 && found.mapped().shape != Shape{count}))
      throw InputError("{} needs {} bytes in {}{}", where_, count * width, name_, suffix);
    parts_.push_back(found.mapped().pieces[0]);
    return found.mapped();
  }

  // With double quantisation, the scales are themselves 8-bit codes around their mean.
  StoredTensor take_scales(int64_t blocks) {
    if (!state_.contains("nested_offset")) return take(".absmax", blocks, 4);
    if (!state_["nested_offset"].is_number()) throw InputError("{} has a nested_offset that is no number", where_);
    const int64_t block = size_in(state_.value("nested_blocksize", Json()));
    const BlockCode code{take(".nested_quant_map", 256, 4), take(".nested_absmax", ceil_div(blocks, block), 4), block};
    const StoredPiece codes = take(".absmax", blocks, 1).pieces[0];
    StoredPiece piece = codes;
    piece.end = blocks;
    piece.decode = [=, mean = state_["nested_offset"].get<float>()](int64_t first, int64_t count) {
      return code.decode(bytes_of(codes, first, count), first) + mean;
    };
    return {{blocks}, {piece}};
  }

  StoredTensors* stored_;
  std::string name_;
  std::string where_;
  Json state_;
  std::vector<StoredPiece> parts_;
};

}  // namespace

StoredTensors take_four_bit_weights(StoredTensors& stored) {
  std::vector<std::string> states;
  for (const auto& [name, tensor] : stored) {
    if (name.find(kStateMark) != std::string::npos) states.push_back(name);
  }
  StoredTensors unpacked;
  for (const std::string& state : states) {
    PackedMatrix matrix(stored, state);
    unpacked[matrix.name()] = matrix.unpack();
  }
  return unpacked;
}

}  // namespace braid::checkpoint
