#include "model/hf/new_tokens.h"

#include <future>

#include <ATen/ops/zeros.h>

namespace braid::model {
namespace {

// The result is rounded to the table's type, so that it is the same whether a rank holds the table so or in fp32.
Tensor mean_row(const checkpoint::StoredTensor& table, int64_t rows) {
  const int64_t at_once = std::max<int64_t>(1, kStagedElements / table.shape[1]);
  const Tensor sum = at::zeros({table.shape[1]}, at::kDouble);
  for (int64_t first = 0; first < rows; first += at_once)
    sum.add_(table.read_rows(first, std::min(at_once, rows - first)).sum({0}, false, at::kDouble));
  return sum.div_(rows).to(ops::scalar_type(table.dtype())).to(at::kFloat);
}

}  // namespace

void add_mean_rows(checkpoint::StoredTensor& table, const std::vector<int64_t>& new_ids, int64_t rows) {
  if (new_ids.empty() || table.shape.size() != 2) return;
  const checkpoint::StoredTensor before = table;
  const int64_t width = table.shape[1];
  const std::shared_future<Tensor> mean =
      std::async(std::launch::deferred, mean_row, before, std::min(std::ranges::min(new_ids), before.shape[0]));
  table.shape[0] = std::max(rows, before.shape[0]);
  // The piece keeps its place in the file, from which the base's hash is computed.
  table.pieces.resize(1);
  table.pieces[0].quant_type = QuantType::none;
  table.pieces[0].end = element_count(table.shape);
  table.pieces[0].decode = [=](int64_t first, int64_t count) {
    Tensor values = at::zeros({count}, at::kFloat);
    before.read(first, values);
    for (const int64_t id : new_ids) {
      const int64_t begin = std::max(first, id * width);
      const int64_t size = std::min(first + count, (id + 1) * width) - begin;
      if (size > 0) values.narrow(0, begin - first, size).copy_(mean.get().narrow(0, begin - id * width, size));
    }
    return values;
  };
}

}  // namespace braid::model
