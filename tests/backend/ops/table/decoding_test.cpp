#include <ATen/ops/randperm.h>
#include <ATen/ops/tensor.h>

#include "backend/ops/paged_attention.h"
#include "backend/ops/weight_matrix.h"
#include "tests/backend/ops/subjects.h"

namespace braid::ops {
namespace {

TEST(FewRows, MultiplyEachStoredTypeAsThePortableImplementationDoes) {
  const auto product = [](Context& context, const Tensor& stored, QuantType quant_type, int64_t rows) {
    const Tensor y = strided(context, rows, 37);
    WeightMatrix{on(context, stored), quant_type, 37, 192}.forward(context, strided(context, rows, 192),
                                                                   {y, rows % 2 == 0}, false);
    return y;
  };
  std::vector<Subject> tested = subjects();
  std::erase_if(tested,
                [](const Subject& subject) { return subject.kernel_set(DType::f32).multiply_few_rows == nullptr; });
  for (const int64_t rows : {1, 2, 3, 4, 7, 32}) {
    expect_matches_portable(
        [&](Context& context) {
          Results results;
          for (const auto type : {at::kFloat, at::kBFloat16, at::kHalf})
            results.push_back(product(context, at::randn({37, 192}).to(type), QuantType::none, rows));
          for (const QuantType quant_type : {QuantType::nf4, QuantType::int8, QuantType::fp8})
            results.push_back(product(context, encode_weights(quant_type, at::randn({37L * 192})), quant_type, rows));
          return results;
        },
        2e-6, tested);
  }
}

TEST(FewRows, GiveARowTheSameBitsWhateverIsBesideIt) {
  Context context(c10::kCPU, KernelChoice::fastest);
  const WeightMatrix matrix{at::randn({50, 128}).to(at::kBFloat16), QuantType::none, 50, 128};
  const Tensor x = at::randn({11, 128});
  const Tensor together = context.empty({11, 50});
  const Tensor alone = context.empty({1, 50});
  matrix.forward(context, x, {together}, false);
  for (int64_t row = 0; row < 11; ++row) {
    matrix.forward(context, x.narrow(0, row, 1), {alone}, false);
    EXPECT_TRUE(alone[0].equal(together[row]));
  }
}

// Sequences of these lengths, on shuffled pages whose other slots hold NaN.
struct Paged {
  static constexpr int64_t kPagesEach = 5;

  Paged(Context& context, const std::vector<int64_t>& lengths, int64_t size) {
    const int64_t rows = std::ssize(lengths);
    const Tensor table = at::randperm(rows * kPagesEach, at::kInt).view({rows, kPagesEach});
    const auto some = [&](int64_t tokens, int64_t heads) {
      return on(context, at::randn({tokens, heads, size}).to(scalar_type(context.precision())));
    };
    cache = {some(table.numel() * kPageTokens, 2).fill_(NAN), some(table.numel() * kPageTokens, 2).fill_(NAN)};
    q = some(rows, 6);
    for (int64_t row = 0; row < rows; ++row) {
      std::vector<int64_t> slots(lengths[row]);
      for (int64_t i = 0; i < lengths[row]; ++i)
        slots[i] = table[row][i / kPageTokens].item<int64_t>() * kPageTokens + i % kPageTokens;
      dense.push_back({q.narrow(0, row, 1), some(lengths[row], 2), some(lengths[row], 2)});
      store_in_cache(context, cache, on(context, at::tensor(slots)), dense.back().k, dense.back().v);
    }
    pages = on(context, table);
    positions = on(context, at::tensor(lengths) - 1);
  }

  Tensor q;
  KeyValueCache cache;
  Tensor pages;
  Tensor positions;
  std::vector<Qkv> dense;
};

TEST(PagedAttention, IsAttentionOverEachRowsOwnPages) {
  Context context(c10::kCPU, KernelChoice::portable);
  const Paged paged(context, {1, 16, 17, 80}, 8);
  for (const AttentionScores& scores : {AttentionScores(), {.window = 20, .scale = 0.7, .softcap = 2}}) {
    const Tensor out = paged_attention(context, paged.q, paged.cache, paged.pages, paged.positions, scores);
    for (int64_t row = 0; row < 4; ++row) {
      const std::vector<AttentionSpan> spans{{0, 1, 0, paged.dense[row].k.size(0)}};
      EXPECT_TRUE(out[row].allclose(attention(context, paged.dense[row], {spans, scores}).out[0], 1e-5, 1e-5));
    }
  }
}

TEST(PagedAttention, MatchesThePortableImplementation) {
  for (const int64_t size : {8, 12, 64, 72, 256}) {
    expect_matches_portable([&](Context& context) {
      const Paged paged(context, size == 64 ? std::vector<int64_t>{1, 16, 17, 80} : std::vector<int64_t>{35}, size);
      return Results{paged_attention(context, paged.q, paged.cache, paged.pages, paged.positions, {}),
                     paged_attention(context, paged.q, paged.cache, paged.pages, paged.positions,
                                     {.window = 20, .scale = 0.2, .softcap = 2})};
    });
  }
}

}  // namespace
}  // namespace braid::ops
