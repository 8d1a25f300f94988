#include <ATen/ops/tensor.h>

#include "model/layers/embedding.h"
#include "model/layers/head.h"
#include "tests/model/layers/layer_fixture.h"

// The two units that see the vocabulary: the embedding and the LM head.
namespace braid::nn {
namespace {

class VocabularyTest : public LayerTest {
 protected:
  static constexpr int64_t kVocabulary = 37;

  TokenRows token_rows() { return {weight({3, kWidth}), trained_ids_}; }

  Tensor table_of(const Param& table, const TokenRows& rows) const {
    return rows ? leaf(table).index_copy(0, at::tensor(trained_ids_), leaf(rows.rows)) : leaf(table);
  }

  void expect_embedding_matches(const Embedding& unit) {
    const Tensor tokens = at::tensor(batch.tokens);
    const Tensor looked_up = unit.scale * table_of(unit.table, unit.token_rows).index_select(0, tokens);
    const Tensor expected = looked_up.where((tokens != unit.padding_id).unsqueeze(1), looked_up.detach());
    const Tensor gradient = at::randn(expected.sizes());
    expected.backward(gradient.to(at::kDouble));

    const Pass pass = make_pass();
    expect_close(unit.forward(pass, {}).at(kHiddenStates), expected, "the embeddings");
    unit.backward(pass, {{kHiddenStates, gradient}});
    expect_same_weight_gradients();
  }

  Head head() {
    Head unit;
    unit.norm = norm(kWidth, 1);
    unit.projection = linear(kWidth, kVocabulary);
    return unit;
  }

  void expect_head_matches(const Head& unit, double temperature = 1) {
    const Tensor x = at::randn({batch.rows(), kWidth});
    const Tensor exact_x = x.to(at::kDouble).requires_grad_();
    const Tensor hidden = apply(unit.norm, exact_x.index_select(0, at::tensor(batch.scored_rows)));
    Tensor logits = hidden.matmul(table_of(unit.projection.fused_weights[0].weight, unit.token_rows).t());
    if (unit.softcap > 0) logits = unit.softcap * (logits / unit.softcap).tanh();
    const Tensor log_probs = (logits / temperature).log_softmax(1).gather(1, at::tensor(batch.targets).unsqueeze(1));
    (-log_probs.mean()).backward();

    NextTokenLoss objective(std::ssize(batch.targets));
    Pass pass = make_pass();
    pass.objective = &objective;
    pass.scoring.temperature = temperature;
    unit.forward(pass, {{kHiddenStates, x}});
    expect_close(unit.backward(pass, {}).at(kHiddenStates), exact_x.grad(), "the input's gradient");
    expect_same_weight_gradients();

    pass.mode = Mode::score;
    expect_close(unit.forward(pass, {{kHiddenStates, x}}).at(kModelOutput), log_probs.squeeze(1), "the log-probs");
    pass.mode = Mode::decode;
    if (temperature == 1) expect_close(unit.forward(pass, {{kHiddenStates, x}}).at(kModelOutput), logits, "the logits");
  }

 private:
  std::vector<int64_t> trained_ids_{4, 5, 9};
};
INSTANTIATE_TEST_SUITE_P(Kernels, VocabularyTest, kBothKernelChoices);

TEST_P(VocabularyTest, AScaledEmbeddingWithAPaddingToken) {
  Embedding unit;
  unit.table = weight({kVocabulary, kWidth});
  unit.padding_id = 1;
  unit.scale = 4.7;
  expect_embedding_matches(unit);
}

TEST_P(VocabularyTest, AFrozenEmbeddingWithTrainedRows) {
  Embedding unit;
  unit.table = weight({kVocabulary, kWidth}, false);
  unit.token_rows = token_rows();
  unit.padding_id = 5;
  unit.scale = 2;
  expect_embedding_matches(unit);
}

TEST_P(VocabularyTest, Head) {
  expect_head_matches(head());
}

TEST_P(VocabularyTest, HeadWithASoftcap) {
  Head unit = head();
  unit.softcap = 2;
  expect_head_matches(unit);
}

TEST_P(VocabularyTest, HeadWithASoftcapAndATemperatureOverATiledVocabulary) {
  savings.tiled_vocabulary = true;
  Head unit = head();
  unit.softcap = 2;
  expect_head_matches(unit, 0.7);
}

TEST_P(VocabularyTest, AFrozenHeadWithTrainedRows) {
  Head unit;
  unit.norm = norm(kWidth);
  unit.projection.outputs = kVocabulary;
  unit.projection.fused_weights.push_back({weight({kVocabulary, kWidth}, false)});
  unit.token_rows = token_rows();
  unit.softcap = 2;
  expect_head_matches(unit);
}

}  // namespace
}  // namespace braid::nn
