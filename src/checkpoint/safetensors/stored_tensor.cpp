#include "checkpoint/safetensors/stored_tensor.h"

#include <ATen/ops/empty.h>

namespace braid::checkpoint {

DType StoredTensor::dtype() const {
  const DType first = pieces[0].dtype;
  return std::ranges::count(pieces, first, &StoredPiece::dtype) == std::ssize(pieces) ? first : DType::f32;
}

void StoredTensor::read(int64_t begin, const Tensor& into) const {
  const Tensor flat = into.view(-1);
  for (const StoredPiece& piece : pieces) {
    const int64_t end = std::min(piece.end, begin + flat.numel());
    for (int64_t first = std::max(piece.begin, begin); first < end; first += kStagedElements) {
      // The file is read instead of memory-mapped, since mapped pages would count as the process's own memory.
      const Tensor target = flat.slice(0, first - begin, std::min(first + kStagedElements, end) - begin);
      if (piece.decode) {
        target.copy_(piece.decode(first - piece.begin, target.numel()));
        continue;
      }
      const at::ScalarType type = ops::scalar_type(piece.dtype);
      const bool direct = target.is_cpu() && target.scalar_type() == type;
      const Tensor staged = direct ? target : ops::staging_for(target.device(), target.sizes(), type);
      piece.file->read_at(piece.byte_offset + (first - piece.begin) * size_of(piece.dtype), staged.data_ptr(),
                          staged.nbytes());
      if (!direct) target.copy_(staged, true);
    }
  }
}

Tensor StoredTensor::read_rows(int64_t first, int64_t count) const {
  Shape sizes = shape;
  sizes[0] = count;
  Tensor values = at::empty(sizes, at::kFloat);
  read(first * element_count({shape.begin() + 1, shape.end()}), values);
  return values;
}

bool same_values(const StoredTensor& a, const StoredTensor& b) {
  if (a.shape != b.shape) return false;
  const int64_t elements = element_count(a.shape);
  for (int64_t begin = 0; begin < elements; begin += kStagedElements) {
    const Tensor both = at::empty({2, std::min(kStagedElements, elements - begin)}, at::kFloat);
    a.read(begin, both[0]);
    b.read(begin, both[1]);
    if (!both[0].equal(both[1])) return false;
  }
  return true;
}

}  // namespace braid::checkpoint
