#include "engine/session/session.h"

#include <numeric>
#include <random>

#include <gmock/gmock.h>

#include "backend/comm/in_process.h"
#include "backend/ops/rows.h"

namespace braid::engine {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Rows = std::vector<int64_t>;

constexpr int32_t kVocabulary = 97;
constexpr int64_t kHidden = 48;
const Rows kAllRows{0, 1, 2, 3, 4, 5, 6, 7, 8};

data::Dataset uneven_rows() {
  uint64_t draws = 0;
  data::Dataset dataset;
  for (const int64_t row : kAllRows) {
    std::vector<int32_t> tokens(3 + row * 7 % 31);
    for (int32_t& token : tokens) token = static_cast<int32_t>(RandomKey(0).bits(draws++) % kVocabulary);
    dataset.add({{tokens, tokens}});
  }
  return dataset;
}

enum class Subject { whole_model, adapter, experts };

model::Pretrained open_tiny(Subject subject) {
  Json config{
      {"model_type", "qwen3"},    {"vocab_size", kVocabulary},  {"hidden_size", kHidden},   {"intermediate_size", 40},
      {"num_hidden_layers", 4},   {"num_attention_heads", 4},   {"num_key_value_heads", 2}, {"head_dim", 8},
      {"initializer_range", 0.2}, {"tie_word_embeddings", true}};
  model::Tuning tuning{.everything = true};
  if (subject == Subject::adapter) {
    Json fields = model::lora(4).adapter->fields();
    fields["lora_dropout"] = 0.1;
    tuning = {.adapter = model::AdapterConfig(fields, "test")};
  } else if (subject == Subject::experts) {
    config.update(
        {{"model_type", "qwen3_moe"}, {"num_experts", 4}, {"num_experts_per_tok", 2}, {"moe_intermediate_size", 16}});
    tuning.balancing = {.balance_coefficient = 0.3, .z_coefficient = 0.02};
  }
  return model::open_pretrained({.config = config, .random_seed = 0}, std::move(tuning));
}

class TemporaryFolder {
 public:
  TemporaryFolder() { std::filesystem::create_directories(path); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  const Path path = Path(testing::TempDir()) / fmt::format("braid-session-{:x}", std::random_device()());
};

struct Setting {
  int ranks = 1;
  LayoutConfig layout{};
  DType precision = DType::f32;
};

void on_each_rank(Subject subject, const Setting& setting, const std::function<void(Session&)>& body) {
  const TemporaryFolder offload;
  const SessionConfig config{.engine = {.device = {.name = "cpu", .precision = setting.precision},
                                        .layout = setting.layout,
                                        .offload_dir = offload.path}};
  comm::run_ranks_in_process(setting.ranks, [&](comm::World& world) {
    ops::start_host(1);
    Session session(open_tiny(subject), config, world);
    body(session);
  });
}

// The gradient of a loss that is not linear in the log-probs.
double squared_log_prob(const ScoredToken& token) {
  return token.log_prob / 100;
}

std::vector<int32_t> greedy_tokens(Session& session) {
  const auto request_for = [](int64_t /*index*/) {
    return inference::Request{.prompt = {5, 6, 7}, .max_tokens = 4, .sampling = {.temperature = 0}};
  };
  const GenerationLoad load{.prompts = 1, .longest_prompt = 3, .answer_tokens = 4};
  return session.sample(1, request_for, session.engine().limits_for(load)).at(0).tokens;
}

// Runs a step whose rows are divided among calls, and returns its gradient norm. Other calls come between those.
double train_step(Session& session, const std::vector<Rows>& calls = {kAllRows}, bool marks_last = false) {
  const data::Dataset dataset = uneven_rows();
  int64_t tokens = 0;
  for (const int64_t row : kAllRows) tokens += std::ssize(dataset[row].tokens);
  for (const Rows& rows : calls) {
    session.forward_backward(dataset, rows, squared_log_prob,
                             {.is_last = marks_last && rows == calls.back(), .step_tokens = tokens});
    if (calls.size() == 1 || rows != calls.front()) continue;
    session.forward(dataset, {8, 1});
    greedy_tokens(session);
  }
  return session.optim_step(1e-3).grad_norm;
}

std::vector<double> log_probs_of(Session& session) {
  const TokenLogProbs log_probs = session.forward(uneven_rows(), kAllRows);
  std::vector<double> sums(kAllRows.size());
  for (const int64_t row : kAllRows) sums[row] = log_probs.sum(row);
  return sums;
}

// Returns the gradient norms of three steps, and then each row's log-prob. The second step promises its last call.
std::vector<double> trajectory(Session& session, const std::vector<Rows>& calls) {
  std::vector<double> figures{train_step(session, calls), train_step(session, calls, true), train_step(session, calls)};
  std::ranges::copy(log_probs_of(session), std::back_inserter(figures));
  return figures;
}

void expect_close(const std::vector<double>& ours, const std::vector<double>& expected) {
  ASSERT_EQ(ours.size(), expected.size());
  for (size_t i = 0; i < ours.size(); ++i) EXPECT_NEAR(ours[i], expected[i], 1e-4 * std::abs(expected[i])) << i;
}

const std::vector<Rows> kSplit{{0, 1, 2, 3, 4}, {5}, {}, {6, 7, 8}};
const std::vector<Setting> kSettings{
    {1, {.micro_batch_tokens = 40}},
    {1, {.offload_optimizer = Tier::disk, .offload_params = Tier::host}},
    {2, {.zero = 0}},
    {3, {.zero = 1, .micro_batch_tokens = 30}},
    {2, {.zero = 2, .offload_optimizer = Tier::host}},
    {4, {.zero = 3, .shard_size = 2, .recompute = true}},
    {4, {.zero = 3, .zero_hpz_partition_size = 2, .offload_optimizer = Tier::disk}},
    {4, {.zero = 2, .pipeline_stages = 2, .pipeline_interleave = 2, .sequence_parallel = 2}},
    {3, {.pipeline_stages = 3, .micro_batch_tokens = 1, .recompute = true, .offload_activations = Tier::disk}}};

TEST(Session, GradientsAddUpOverCallsOnEveryLayout) {
  for (const Subject subject : {Subject::whole_model, Subject::adapter, Subject::experts}) {
    std::vector<double> expected;
    on_each_rank(subject, {}, [&](Session& session) { expected = trajectory(session, {kAllRows}); });
    EXPECT_GT(expected[0], 1) << "clipping must be active";
    std::vector<Setting> settings = kSettings;
    if (subject == Subject::experts) settings = {kSettings[0], kSettings[7], {4, {.zero = 3, .expert_parallel = 2}}};
    for (size_t index = 0; index < settings.size(); ++index) {
      on_each_rank(subject, settings[index], [&](Session& session) {
        SCOPED_TRACE(fmt::format("subject {}, setting {}", static_cast<int>(subject), index));
        expect_close(trajectory(session, kSplit), expected);
      });
    }
  }
}

TEST(Session, ForwardGivesTheBitsThatForwardBackwardDoes) {
  on_each_rank(Subject::whole_model, kSettings[7], [](Session& session) {
    const data::Dataset dataset = uneven_rows();
    const Json before = session.forward(dataset, kAllRows).to_json();
    EXPECT_EQ(session.forward_backward(dataset, kAllRows, squared_log_prob).to_json(), before);
    EXPECT_EQ(session.forward(dataset, kAllRows).to_json(), before) << "only optim_step changes the weights";
    session.optim_step(1e-3);
    EXPECT_NE(session.forward(dataset, kAllRows).to_json(), before);
  });
}

TEST(Session, LoadsOnAnyLayoutWhatItSavedLast) {
  for (const Subject subject : {Subject::whole_model, Subject::adapter}) {
    const TemporaryFolder folder;
    std::vector<double> expected;
    on_each_rank(subject, kSettings[7], [&](Session& session) {
      for (int save = 0; save < 2; ++save) {
        train_step(session);
        session.save(folder.path);
      }
      const std::vector<double> continued = trajectory(session, {kAllRows});
      session.forward_backward(uneven_rows(), {3}, squared_log_prob);
      session.load(folder.path);
      EXPECT_EQ(trajectory(session, {kAllRows}), continued);
      if (session.everyone().rank() == 0) expected = continued;
    });
    EXPECT_EQ(entries_of(folder.path / "session" / "checkpoints").size(), 1);
    on_each_rank(subject, kSettings[3], [&](Session& session) {
      session.load(folder.path);
      expect_close(trajectory(session, {kAllRows}), expected);
    });
    on_each_rank(subject == Subject::adapter ? Subject::whole_model : Subject::experts, {}, [&](Session& other) {
      EXPECT_THAT([&] { other.load(folder.path); }, ThrowsMessage<InputError>(HasSubstr("another model or tuning")));
    });
  }
}

TEST(Session, AnOverflowInFp16SkipsTheUpdateAndHalvesTheLossScale) {
  on_each_rank(Subject::whole_model, {.precision = DType::f16}, [](Session& session) {
    const std::vector<double> before = log_probs_of(session);
    const double scale = session.loss_scale();
    session.forward_backward(uneven_rows(), kAllRows, [](const ScoredToken& /*token*/) { return 1e6; });
    EXPECT_TRUE(session.optim_step(1e-3).skipped());
    EXPECT_EQ(session.loss_scale(), scale / 2);
    EXPECT_EQ(session.optimizer_state.updates, 0);
    EXPECT_EQ(log_probs_of(session), before);
  });
}

TEST(Session, RefusesCallsThatWouldGiveAWrongResult) {
  on_each_rank(Subject::experts, {}, [](Session& session) {
    const auto expect_refused = [](const std::function<void()>& call, const char* cause) {
      EXPECT_THAT(call, ThrowsMessage<InputError>(HasSubstr(cause)));
    };
    const TemporaryFolder folder;
    data::Dataset dataset = uneven_rows();
    dataset.add({{std::array{1, kVocabulary}, std::array{1, 2}}});
    dataset.add({.sample = {std::array{1, 2}, std::array{1, data::kNoLabel}}, .fields = R"({"prompt": "a"})"});
    expect_refused([&] { dataset.add({{std::array{1, 2, 3}, std::array{1, 2}}}); }, "3 tokens and 2 labels");
    const auto backward = [&](const Rows& rows, BackwardOptions options = {}) {
      session.forward_backward(dataset, rows, squared_log_prob, options);
    };
    expect_refused([&] { backward({9}); }, "outside the model's vocab_size");
    expect_refused([&] { backward({10}); }, "no label");
    expect_refused([&] { backward({12}); }, "no row 12");
    expect_refused([&] { backward({2, 2}); }, "twice");
    expect_refused([&] { session.forward(dataset, {0}, Policy::reference); }, "keeps_reference");
    expect_refused([&] { session.load(folder.path); }, "not a folder that a Session has saved to");
    const auto of_row = [](const ScoredToken& token) { return token.row_log_prob(token.label.sample); };
    expect_refused([&] { session.forward_backward(dataset, {0}, of_row); }, "by_sequence");
    expect_refused([&] { session.optim_step(1e-3); }, "call forward_backward first");

    backward({0});
    expect_refused([&] { backward({1}); }, "step_tokens");
    expect_refused([&] { session.save(folder.path); }, "call optim_step first");
    expect_refused([&] { session.optim_step(-1); }, "learning rate");
    session.optim_step(1e-3);
    backward({0}, {.is_last = true});
    expect_refused([&] { backward({1}); }, "optim_step must come next");
  });
}

const ActivationSpec kSkip{"skip", kHidden};

Tensor sum_of(const nn::Pass& pass, const Tensor& left, const Tensor& right) {
  Tensor sum = ops::cloned(pass.context, left);
  ops::add(pass.context, sum, right);
  return sum;
}

// Also gives its hidden states under a second name.
struct WritesSkip final : nn::Unit {
  std::unique_ptr<nn::Unit> inner;

  nn::NamedTensors forward(const nn::Pass& pass, const nn::NamedTensors& inputs) const override {
    nn::NamedTensors outputs = inner->forward(pass, inputs);
    if (!pass.only_saves) outputs[kSkip.name] = ops::cloned(pass.context, outputs.at(nn::kHiddenStates));
    return outputs;
  }
  nn::NamedTensors backward(const nn::Pass& pass, const nn::NamedTensors& gradients) const override {
    return inner->backward(
        pass, {{nn::kHiddenStates, sum_of(pass, gradients.at(nn::kHiddenStates), gradients.at(kSkip.name))}});
  }
};

// Adds that second activation to its input.
struct ReadsSkip final : nn::Unit {
  std::unique_ptr<nn::Unit> inner;

  nn::NamedTensors forward(const nn::Pass& pass, const nn::NamedTensors& inputs) const override {
    return inner->forward(pass,
                          {{nn::kHiddenStates, sum_of(pass, inputs.at(nn::kHiddenStates), inputs.at(kSkip.name))}});
  }
  nn::NamedTensors backward(const nn::Pass& pass, const nn::NamedTensors& gradients) const override {
    nn::NamedTensors of_inputs = inner->backward(pass, gradients);
    of_inputs[kSkip.name] = of_inputs.at(nn::kHiddenStates);
    return of_inputs;
  }
};

template <typename Wrapper>
void wrap(std::unique_ptr<nn::Unit>& unit) {
  auto wrapper = std::make_unique<Wrapper>();
  wrapper->inner = std::move(unit);
  unit = std::move(wrapper);
}

// The first block's output also reaches the third and the fourth, past the second.
void add_skip_connections(nn::Model& model) {
  wrap<WritesSkip>(model.units[1]);
  model.spec.units[1].outputs.push_back(kSkip);
  for (const int unit : {3, 4}) {
    wrap<ReadsSkip>(model.units[unit]);
    model.spec.units[unit].inputs.push_back(kSkip);
  }
  model.spec.connect();
}

TEST(NamedActivations, CrossPipelineStagesRecomputationAndOffloading) {
  std::vector<double> plain;
  on_each_rank(Subject::whole_model, {}, [&](Session& session) { plain = log_probs_of(session); });
  std::vector<double> expected;
  on_each_rank(Subject::whole_model, {}, [&](Session& session) {
    add_skip_connections(session.engine().pretrained.model);
    EXPECT_NE(log_probs_of(session), plain);
    expected = trajectory(session, {kAllRows});
  });
  for (const Setting& setting : {kSettings[5], kSettings[7], kSettings[8]}) {
    on_each_rank(Subject::whole_model, setting, [&](Session& session) {
      add_skip_connections(session.engine().pretrained.model);
      expect_close(trajectory(session, kSplit), expected);
    });
  }
}

}  // namespace
}  // namespace braid::engine
