#include "pretrained/engine.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include "kernels/cpu/gemm.h"
#include "ops/host_pool.h"
#include "schedule/passes.h"

namespace braid {
namespace {

constexpr int64_t kVocabulary = 1000;
constexpr int64_t kHidden = 128;

Engine random_qwen3(Tuning tuning) {
  const Json config{
      {"model_type", "qwen3"},  {"vocab_size", kVocabulary}, {"hidden_size", kHidden},   {"intermediate_size", 300},
      {"num_hidden_layers", 3}, {"num_attention_heads", 4},  {"num_key_value_heads", 2}, {"head_dim", 32}};
  const Options options{.init = "random", .device = "cpu", .threads = 2};
  Engine engine(open_pretrained({.config = config, .random_seed = 0}, std::move(tuning)), options);
  engine.store.prepare_to_train(engine.context);
  return engine;
}

Tuning lora() {
  const Json fields{
      {"peft_type", "LORA"}, {"r", 4}, {"lora_alpha", 4}, {"lora_dropout", 0.1}, {"target_modules", "all-linear"}};
  return {.adapter = AdapterConfig(fields, "test")};
}

Batch batch_of(std::initializer_list<int64_t> lengths, bool scored = true) {
  Batch batch;
  for (const int64_t length : lengths) {
    const std::vector<int32_t> tokens(length, 7);
    batch.add(tokens, scored ? tokens : std::vector<int32_t>());
  }
  return batch;
}

struct Step {
  explicit Step(Batch one) : batch(std::move(one)) {}

  Batch batch;
  NextTokenLoss objective{100};
  StepInputs inputs{{&batch, 1}, &objective, RandomKey(0), {1e-3, 0.9, 0.999, 1e-8}};
};

TEST(DryRun, CountsTheBytesOfTheRealRun) {
  for (const Tuning& tuning : {Tuning{.everything = true}, lora()}) {
    Engine engine = random_qwen3(tuning);
    const Program program = train_program(engine.spec(), 1);
    const int64_t resident = engine.context.live_bytes();
    const Engine::Cost cost = engine.dry_run(program, Step(batch_of({200, 31})).inputs);
    engine.run(program, Step(batch_of({200, 31})).inputs);
    EXPECT_EQ(cost.peak_bytes, engine.context.peak_bytes() - resident);
    EXPECT_EQ(engine.context.live_bytes(), resident);
  }
}

TEST(DryRun, CountsTheModelsFlops) {
  const Engine engine = random_qwen3({.everything = true});
  const int64_t matrices = 3 * kHidden * (2 * 128 + 2 * 64 + 3 * 300);
  const int64_t attention = 3L * 2 * 128 * (50 * 51 / 2);
  EXPECT_EQ(engine.dry_run(train_program(engine.spec(), 1), Step(batch_of({50})).inputs).flops,
            6 * (50 * matrices + attention + 50 * kHidden * kVocabulary));
}

TEST(Step, WithNoLabelsOrNoRowsLeavesNoOldGradient) {
  for (const Tuning& tuning : {Tuning{.everything = true}, lora()}) {
    Engine engine = random_qwen3(tuning);
    const Program program = train_program(engine.spec(), 1);
    for (const Batch& idle : {batch_of({9}, false), Batch()}) {
      EXPECT_GT(engine.run(program, Step(batch_of({20})).inputs).gradient_norm, 0);
      EXPECT_EQ(engine.run(program, Step(idle).inputs).gradient_norm, 0);
    }
  }
}

TEST(Step, TakesNoMemoryFromTheSystemOnceWarm) {
  Engine engine = random_qwen3({.everything = true});
  const Program program = train_program(engine.spec(), 1);
  engine.context.reserve(engine.dry_run(program, Step(batch_of({1024})).inputs).peak_bytes);
  for (const int64_t length : {300, 700}) engine.run(program, Step(batch_of({length})).inputs);
  const auto page_faults = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
  };
  const int64_t regions = ops::HostPool::global().regions();
  const int64_t faults = page_faults();
  constexpr int64_t kSteps = 20;
  for (int64_t step = 0; step < kSteps; ++step) engine.run(program, Step(batch_of({100 + 37 * step, 150})).inputs);
  EXPECT_EQ(ops::HostPool::global().regions(), regions);
  // Fresh tensors would be about 10,000 pages a step. With AVX-512, oneDNN still maps code for each new row count.
  EXPECT_LT((page_faults() - faults) / kSteps,
            kernels::cpu::fastest_gemm_route() == kernels::cpu::GemmRoute::sgemm ? 10 : 2000);
}

}  // namespace
}  // namespace braid
