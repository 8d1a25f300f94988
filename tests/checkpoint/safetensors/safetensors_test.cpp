#include "checkpoint/safetensors/safetensors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>
#include <unistd.h>

namespace braid::checkpoint {
namespace {

TEST(ModelWeights, ShardsReadBackInAnyRange) {
  const StagedFolder folder(Path(testing::TempDir()) / fmt::format("braid-shards-{}", getpid()));
  const std::vector<Tensor> values{at::randn({3, 5}), at::randn({kStagedElements + 9, 2}), at::randn({7})};
  std::vector<TensorToWrite> tensors;
  tensors.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    tensors.push_back(
        {std::to_string(i), values[i].sizes().vec(), [&, i](const TensorSink& sink) { sink(values[i]); }});
  write_model_weights(folder.path(), tensors, DType::bf16, 100);
  EXPECT_TRUE(std::filesystem::exists(folder.path() / "model-00003-of-00003.safetensors"));

  const StoredTensors stored = read_model_weights(folder.path());
  for (size_t i = 0; i < values.size(); ++i) {
    const Tensor rounded = values[i].to(at::kBFloat16).to(at::kFloat);
    EXPECT_TRUE(stored.at(std::to_string(i)).read_all().equal(rounded));
    const Tensor middle = at::empty({rounded.numel() - 5});
    stored.at(std::to_string(i)).read(3, middle);
    EXPECT_TRUE(middle.equal(rounded.view(-1).slice(0, 3, -2)));
  }
}

}  // namespace
}  // namespace braid::checkpoint
