#include "model/layers/attention.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include "model/layers/latent_attention.h"
#include "tests/model/layers/layer_fixture.h"

namespace braid::nn {
namespace {

class AttentionTest : public LayerTest {
 protected:
  static constexpr int64_t kHeads = 4;
  static constexpr int64_t kKvHeads = 2;
  static constexpr int64_t kSize = 8;

  // `pairs` is how many pairs of each head RoPE rotates, or 0 for no RoPE.
  Attention attention(size_t pairs = kSize / 2) {
    Attention layer;
    layer.query_heads = kHeads;
    layer.kv_heads = kKvHeads;
    layer.head_size = kSize;
    layer.qkv_projection = linear(kWidth, (kHeads + 2 * kKvHeads) * kSize, true);
    layer.out_projection = linear(kHeads * kSize, kWidth);
    if (pairs > 0) add_rope(layer, pairs);
    return layer;
  }

  void add_rope(AttentionMixer& layer, size_t pairs) {
    layer.rope_table = ropes.size();
    ropes.push_back({.radians_per_token = {1, 0.4F, 0.1F, 0.03F}, .amplitude = 1.1F});
    ropes.back().radians_per_token.resize(pairs);
  }

  // Rotates the first elements of [tokens, heads, size].
  Tensor rotated(const AttentionMixer& layer, const Tensor& heads) const {
    if (!layer.rope_table) return heads;
    const RopeFrequencies& rope = ropes[*layer.rope_table];
    std::vector<Tensor> angles;
    for (const Segment& segment : batch.segments) {
      const bool is_long = rope.depends_on_length() && segment.first_position + segment.length > rope.long_after;
      const Tensor frequencies = at::tensor(is_long ? rope.long_radians_per_token : rope.radians_per_token);
      for (int64_t i = 0; i < segment.length; ++i)
        angles.push_back(frequencies.to(at::kDouble).view({1, 1, -1}) * (segment.first_position + i));
    }
    const Tensor cosines = at::cat(angles).cos() * rope.amplitude;
    const Tensor sines = at::cat(angles).sin() * rope.amplitude;
    const int64_t pairs = rope.rotated_size() / 2;
    const Tensor first = heads.slice(2, 0, pairs);
    const Tensor second = heads.slice(2, pairs, 2 * pairs);
    return at::cat({first * cosines - second * sines, second * cosines + first * sines, heads.slice(2, 2 * pairs)}, 2);
  }

  // Returns [queries, keys], which is true where the query may not see the key.
  Tensor hidden_keys(int64_t window) const {
    const Tensor hidden = at::full({batch.rows(), batch.rows()}, 1, at::kBool);
    for (const Segment& segment : batch.segments) {
      for (int64_t query = segment.begin; query < segment.begin + segment.length; ++query) {
        const auto show = [&](const Segment& keys) {
          for (int64_t key = keys.begin; key < keys.begin + keys.length; ++key) {
            const int64_t distance = batch.positions[query] - batch.positions[key];
            if (distance >= 0 && (window == 0 || distance < window)) hidden[query][key].fill_(0);
          }
        };
        show(segment);
        if (segment.prefix >= 0) show(batch.segments[segment.prefix]);
      }
    }
    return hidden;
  }

  Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionScores& rule) const {
    const auto by_head = [&](const Tensor& x) { return x.repeat_interleave(q.size(1) / x.size(1), 1).transpose(0, 1); };
    Tensor scores = by_head(q).matmul(by_head(k).mT()) * rule.scale.value_or(1 / std::sqrt(q.size(2)));
    if (rule.softcap > 0) scores = rule.softcap * (scores / rule.softcap).tanh();
    const Tensor weights = scores.masked_fill(hidden_keys(rule.window), -INFINITY).softmax(2);
    return weights.matmul(by_head(v)).transpose(0, 1).flatten(1);
  }

  void expect_attention_matches(const Attention& layer) {
    expect_matches_autograd(layer, [&](const Tensor& x) {
      const std::vector<Tensor> qkv =
          apply(layer.qkv_projection, x).unflatten(1, {-1, kSize}).split_with_sizes({kHeads, kKvHeads, kKvHeads}, 1);
      const auto prepared = [&](const RmsNorm& own, const Tensor& heads) {
        if (!own) return rotated(layer, heads);
        return rotated(layer, apply(own, heads.reshape({-1, own.size()})).view(heads.sizes()));
      };
      const Tensor mixed = attend(prepared(layer.q_norm, qkv[0]), prepared(layer.k_norm, qkv[1]), qkv[2], layer.scores);
      return apply(layer.out_projection, mixed);
    });
  }

  void add_qk_norm(Attention& layer, double offset = 0) {
    layer.q_norm = norm(kSize, offset);
    layer.k_norm = norm(kSize, offset);
  }
};
INSTANTIATE_TEST_SUITE_P(Kernels, AttentionTest, kBothKernelChoices);

TEST_P(AttentionTest, WithRope) {
  expect_attention_matches(attention());
}

TEST_P(AttentionTest, WithoutRope) {
  expect_attention_matches(attention(0));
}

TEST_P(AttentionTest, WithAWindowAScaleAndASoftcap) {
  Attention layer = attention();
  layer.scores = {.window = 5, .scale = 0.2, .softcap = 3};
  expect_attention_matches(layer);
}

TEST_P(AttentionTest, QkNormWithAnOffset) {
  Attention layer = attention();
  add_qk_norm(layer, 1);
  expect_attention_matches(layer);
}

// The norm is usually computed inside the RoPE kernel, which does not run here.
TEST_P(AttentionTest, QkNormWithoutRope) {
  Attention layer = attention(0);
  add_qk_norm(layer);
  expect_attention_matches(layer);
}

TEST_P(AttentionTest, QkNormWithRopeOnPartOfAHead) {
  Attention layer = attention(3);
  add_qk_norm(layer);
  expect_attention_matches(layer);
}

TEST_P(AttentionTest, QkNormAcrossHeads) {
  Attention layer = attention();
  layer.q_norm = norm(kHeads * kSize);
  layer.k_norm = norm(kKvHeads * kSize);
  expect_attention_matches(layer);
}

TEST_P(AttentionTest, LongRopeInOnlyTheLongSequence) {
  const Attention layer = attention();
  ropes[0].long_radians_per_token = {0.7F, 0.2F, 0.04F, 0.01F};
  ropes[0].long_after = 12;
  expect_attention_matches(layer);
}

TEST_P(AttentionTest, ItsCacheHasTheSizeThatItDeclares) {
  const Attention layer = attention();
  batch = {};
  batch.add(std::vector<int32_t>(3), {}, {.pages = {1}});
  DecodeState state{.capacity = {.pages = 5}};
  SavedTensors discarded = SavedTensors::discarding();
  Pass pass = make_pass().with_saved(discarded);
  pass.mode = Mode::decode;
  pass.decode = &state;
  layer.forward(pass, at::randn({3, kWidth}));
  EXPECT_EQ(state.of_layer.at(&layer).numel(), 5 * kPageTokens * layer.spec().cache_elements_per_token);
}

TEST_P(AttentionTest, Latent) {
  const model::LatentSizes sizes{
      .query_rank = 9, .kv_rank = 7, .plain = 5, .rotated = 6, .value = 4, .score_scale = 0.3};
  LatentAttention layer;
  layer.query_heads = kHeads;
  layer.kv_heads = kHeads;
  layer.head_size = sizes.padded();
  layer.sizes = sizes;
  add_rope(layer, 3);
  layer.to_latents = linear(kWidth, 9 + 7 + 6);
  layer.query_norm = norm(9);
  layer.to_queries = linear(9, kHeads * sizes.query());
  layer.kv_norm = norm(7);
  layer.to_keys_and_values = linear(7, kHeads * (5 + 4));
  layer.out_projection = linear(kHeads * 4, kWidth);
  expect_matches_autograd(layer, [&](const Tensor& x) {
    const std::vector<Tensor> latents = apply(layer.to_latents, x).split_with_sizes({9, 7, 6}, 1);
    const Tensor q = apply(layer.to_queries, apply(layer.query_norm, latents[0])).unflatten(1, {kHeads, -1});
    const Tensor kv = apply(layer.to_keys_and_values, apply(layer.kv_norm, latents[1])).unflatten(1, {kHeads, -1});
    const Tensor shared_key = rotated(layer, latents[2].unsqueeze(1)).expand({-1, kHeads, -1});
    const Tensor queries = at::cat({q.slice(2, 0, 5), rotated(layer, q.slice(2, 5))}, 2);
    const Tensor keys = at::cat({kv.slice(2, 0, 5), shared_key}, 2);
    return apply(layer.out_projection, attend(queries, keys, kv.slice(2, 5), {.scale = sizes.score_scale}));
  });
}

}  // namespace
}  // namespace braid::nn
