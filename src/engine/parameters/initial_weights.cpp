#include "engine/parameters/initial_weights.h"

#include "backend/ops/draw.h"
#include "backend/ops/weight_matrix.h"
#include "base/arithmetic.h"

namespace braid::engine {

void InitialWeights::read(const TensorSpec& tensor, int64_t begin, const Tensor& into) const {
  if (const auto found = stored.find(tensor.name); found != stored.end()) return found->second.read(begin, into);
  const Init& init = tensor.init;
  if (init.kind == Init::row_norms) return read_row_norms(init.matrix, begin, into);
  if (init.kind == Init::constant) {
    into.fill_(init.scale);
    return;
  }
  ops::draw(context, seed.with(tensor.name), begin,
            init.kind == Init::normal ? ops::Distribution::normal : ops::Distribution::uniform, init.scale, into);
  const auto start_of = [&](int64_t row) { return std::max<int64_t>(0, row * tensor.shape.back() - begin); };
  into.slice(0, start_of(init.zero_row), start_of(init.zero_row + 1)).zero_();
}

// Computes DoRA's initial magnitudes: the row norms of the matrix after any quantisation. The matrix is read again,
// since another rank may hold it.
void InitialWeights::read_row_norms(const std::string& matrix, int64_t first_row, const Tensor& into) const {
  const auto [group, tensor] = model.find(matrix);
  const int64_t width = tensor.shape[1];
  for (const Tensor& norms : into.split(std::max<int64_t>(1, kStagedElements / width))) {
    const int64_t begin = first_row * width;
    const int64_t first_block = begin / kQuantBlock * kQuantBlock;
    const int64_t end = std::min(round_up(begin + norms.numel() * width, kQuantBlock), tensor.elements());
    const Tensor blocks = into.new_empty({end - first_block}, at::kFloat);
    read(tensor, first_block, blocks);
    const Tensor rows =
        ops::as_quantised(group.quant_type, blocks).narrow(0, begin - first_block, norms.numel() * width);
    norms.copy_(rows.view({-1, width}).norm(2, 1));
    first_row += norms.numel();
  }
}

}  // namespace braid::engine
