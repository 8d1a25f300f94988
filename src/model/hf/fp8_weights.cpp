#include "model/hf/fp8_weights.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include "base/arithmetic.h"
#include "base/error.h"

namespace braid::model {
namespace {

// Dequantises a range of an fp8 matrix, or of a stack of expert matrices.
struct Fp8Dequantiser {
  checkpoint::StoredPiece values;
  checkpoint::StoredTensor scales;
  int64_t rows;
  int64_t columns;
  Shape block;

  Tensor operator()(int64_t first, int64_t count) const {
    const int64_t first_row = first / columns;
    const int64_t end_row = ceil_div(first + count, columns);
    const Tensor bytes = at::empty({end_row - first_row, columns}, at::kFloat8_e4m3fn);
    values.file->read_at(values.byte_offset + first_row * columns, bytes.data_ptr(), bytes.numel());
    const Tensor row = at::arange(first_row, end_row, at::kLong);
    const Tensor block_row = row.floor_divide(rows) * ceil_div(rows, block[0]) + (row % rows).floor_divide(block[0]);
    const Tensor block_column = at::arange(columns, at::kLong).floor_divide(block[1]);
    const Tensor factors = scales.read_all().flatten(0, -2).index_select(0, block_row).index_select(1, block_column);
    return bytes.to(at::kFloat).mul_(factors).view(-1).narrow(0, first - first_row * columns, count);
  }
};

}  // namespace

void scale_fp8_weights(checkpoint::StoredTensors& stored, const Shape& block) {
  for (auto& [name, tensor] : stored) {
    checkpoint::StoredPiece& piece = tensor.pieces[0];
    if (!piece.is_fp8) continue;
    const auto scales = stored.find(name + kFp8ScalesSuffix);
    if (block.empty() || scales == stored.end() || scales->second.pieces[0].is_fp8 || tensor.shape.size() < 2) {
      throw InputError("{}: tensor {} is fp8, and {}", tensor.path(), name,
                       block.empty() ? "no quantization_config says how it is scaled"
                                     : fmt::format("needs to be a matrix with scales in {}{}", name, kFp8ScalesSuffix));
    }
    const int64_t rows = tensor.shape.end()[-2];
    const int64_t columns = tensor.shape.back();
    Shape expected(tensor.shape.begin(), tensor.shape.end() - 2);
    expected.insert(expected.end(), {ceil_div(rows, block[0]), ceil_div(columns, block[1])});
    if (scales->second.shape != expected) {
      throw InputError("{}: {} has the shape {}, and blocks of {} call for {}", scales->second.path(), scales->first,
                       scales->second.shape, block, expected);
    }
    piece.decode =
        Fp8Dequantiser{.values = piece, .scales = scales->second, .rows = rows, .columns = columns, .block = block};
  }
}

}  // namespace braid::model
