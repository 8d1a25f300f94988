#include "train/untrained_tokens.h"

#include "core/log.h"

namespace braid {
namespace {

// Of a typical row's length. SmolLM2's <|im_end|> is 0.015 from its nearest row in the base model, and 0.14 after
// tuning.
constexpr double kIndistinct = 0.05;

// From the file, since no rank need hold the whole table.
bool is_indistinct(const StoredTensor& table, int64_t id) {
  const int64_t count = table.shape[0];
  const int64_t at_once = std::max<int64_t>(1, kStagedElements / table.shape[1]);
  const Tensor row = table.read_rows(id, 1);
  auto nearest = row.norm().item<double>();
  double total_length = 0;
  for (int64_t begin = 0; begin < count; begin += at_once) {
    const Tensor rows = table.read_rows(begin, std::min(at_once, count - begin));
    const Tensor distances = rows.sub(row).norm(2, 1);
    if (id >= begin && id < begin + at_once) distances[id - begin].fill_(INFINITY);
    nearest = std::min(nearest, distances.min().item<double>());
    total_length += rows.norm(2, 1).sum().item<double>();
  }
  return nearest < kIndistinct * total_length / count;
}

}  // namespace

void warn_of_untrained_tokens(const Pretrained& pretrained, const std::map<int32_t, std::string>& answer_ends) {
  std::vector<StoredTensor> frozen_tables;
  for (const GroupSpec& group : pretrained.model.spec.groups) {
    for (const TensorSpec& tensor : group.tensors) {
      const bool is_table = tensor.name == kEmbeddingModule + ".weight" || tensor.name == kHeadModule + ".weight";
      if (is_table && !group.trainable && pretrained.stored.contains(tensor.name))
        frozen_tables.push_back(pretrained.stored.at(tensor.name));
    }
  }
  for (const auto& [id, text] : answer_ends) {
    if (std::ranges::none_of(frozen_tables, [&](const StoredTensor& table) { return is_indistinct(table, id); }))
      continue;
    log::warn(
        "the end-of-turn token {} is untrained in this model and the adapter leaves its rows frozen, so answers may "
        "never stop. Train them with --modules-to-save embed_tokens lm_head",
        text);
  }
}

}  // namespace braid
