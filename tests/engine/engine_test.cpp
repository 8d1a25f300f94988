#include "engine/engine.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include "backend/comm/in_process.h"
#include "backend/device/host_pool.h"
#include "backend/kernels/cpu/gemm.h"
#include "backend/ops/attention_kernels.h"

namespace braid::engine {
namespace {

constexpr int64_t kVocabulary = 1000;
constexpr int64_t kHidden = 128;

comm::World alone;

Engine random_qwen3(model::Tuning tuning, EngineConfig engine_config = {.device = {.precision = DType::f32}},
                    comm::World& world = alone) {
  const Json config{
      {"model_type", "qwen3"},  {"vocab_size", kVocabulary}, {"hidden_size", kHidden},   {"intermediate_size", 300},
      {"num_hidden_layers", 3}, {"num_attention_heads", 4},  {"num_key_value_heads", 2}, {"head_dim", 32}};
  engine_config.device.name = "cpu";
  ops::start_host(2);
  data::Dataset rows;
  const std::vector<int32_t> tokens(50);
  rows.add({{tokens, tokens}});
  Engine engine(model::open_pretrained({.config = config, .random_seed = 0}, std::move(tuning)), engine_config, world,
                data::RowProfile(rows, 1));
  engine.store.prepare_to_train(engine.context);
  return engine;
}

model::Tuning lora() {
  const Json fields{
      {"peft_type", "LORA"}, {"r", 4}, {"lora_alpha", 4}, {"lora_dropout", 0.1}, {"target_modules", "all-linear"}};
  return {.adapter = model::AdapterConfig(fields, "test")};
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
  explicit Step(std::vector<Batch> some) : batches(std::move(some)) {}
  explicit Step(const Batch& one) : Step(std::vector{one}) {}

  std::vector<Batch> batches;
  nn::NextTokenLoss objective{100};
  StepInputs inputs{batches, &objective, RandomKey(0), {1e-3, 0.9, 0.999, 1e-8}};
};

TEST(DryRun, CountsTheBytesOfTheRealRunOnEveryLayout) {
  for (int choice = 0; choice < 12; ++choice) {
    const EngineConfig config{.device = {.precision = choice % 3 == 1 ? DType::bf16 : DType::f32},
                              .layout = {.zero = choice % 4, .recompute = choice % 3 == 2}};
    comm::run_ranks_in_process(choice % 4 == 0 ? 1 : 2, [&](comm::World& world) {
      Engine engine = random_qwen3(choice < 6 ? model::Tuning{.everything = true} : lora(), config, world);
      const int64_t resident = engine.context.live_bytes();
      const StepCost cost = engine.dry_run(engine.train_program(1), Step(batch_of({200, 31})).inputs);
      engine.run(engine.train_program(1), Step(batch_of({200, 31})).inputs);
      EXPECT_EQ(cost.peak_bytes, engine.context.peak_bytes() - resident) << choice;
      EXPECT_EQ(engine.context.live_bytes(), resident) << choice;
    });
  }
}

TEST(DryRun, CountsTheBytesOfEachRankOfACombinedLayout) {
  const std::vector<LayoutConfig> layouts{
      {.zero = 3, .pipeline_stages = 2, .pipeline_interleave = 2, .sequence_parallel = 3},
      {.zero_hpz_partition_size = 3,
       .recompute = true,
       .zero_quantized_weights = true,
       .zero_quantized_gradients = true}};
  for (const LayoutConfig& layout : layouts) {
    comm::run_ranks_in_process(6, [&](comm::World& world) {
      Engine engine = random_qwen3({.everything = true}, {.layout = layout}, world);
      const std::vector batches{batch_of({20, 31}), batch_of({2}), batch_of({90})};
      const int64_t resident = engine.context.live_bytes();
      const StepCost cost = engine.dry_run(engine.train_program(3), Step(batches).inputs);
      engine.run(engine.train_program(3), Step(batches).inputs);
      EXPECT_EQ(cost.peak_bytes, engine.context.peak_bytes() - resident) << world.rank();
      EXPECT_EQ(engine.context.live_bytes(), resident) << world.rank();
    });
  }
}

TEST(DryRun, OfAUnitShowsWhatRecomputeSavesAndCosts) {
  constexpr int64_t kTokens = 50;
  const auto block_cost = [](bool recompute) {
    const Engine engine =
        random_qwen3({.everything = true}, {.device = {.precision = DType::f32}, .layout = {.recompute = recompute}});
    return engine.dry_run(engine.train_program(1), Step(batch_of({kTokens})).inputs).units[2];
  };
  const UnitCost plain = block_cost(false);
  const UnitCost recomputed = block_cost(true);
  // The block's output, attention's, and a log-sum for each head.
  EXPECT_EQ(recomputed.saved_bytes, kTokens * (kHidden + 128 + 4) * 4);
  EXPECT_GT(plain.saved_bytes, 4 * recomputed.saved_bytes);
  EXPECT_GT(recomputed.transient_bytes, plain.saved_bytes);
  // Neither attention nor the last projection runs twice.
  EXPECT_EQ(recomputed.flops - plain.flops, 2 * kTokens * kHidden * (2 * 128 + 2 * 64 + 2 * 300));
}

TEST(DryRun, TakesOneBlockForAnotherOnlyIfTheirSpecsAreEqual) {
  using Change = void (*)(model::AttentionSpec&, model::MlpSpec&);
  const std::vector<Change> changes{
      [](model::AttentionSpec& attention, model::MlpSpec&) { attention.rope.reset(); },
      [](model::AttentionSpec& attention, model::MlpSpec&) { attention.scores.softcap = 30; },
      [](model::AttentionSpec& attention, model::MlpSpec&) { attention.qk_norm->q.offset = 1; },
      [](model::AttentionSpec&, model::MlpSpec& mlp) { mlp.activation = Activation::gelu_tanh; }};
  for (const Change change : changes) {
    model::ModelConfig config = random_qwen3({.everything = true}).pretrained.config;
    config.blocks.push_back(config.blocks[0]);
    model::BlockSpec& second = config.blocks[1];
    change(std::get<model::AttentionSpec>(second[0].layer), std::get<model::MlpSpec>(second[1].layer));
    const std::vector<UnitSpec> units = model::build_model(config, {.everything = true}).spec.units;
    EXPECT_EQ(units[2].same_work_as, 2);
    EXPECT_EQ(units[3].same_work_as, 1);
    EXPECT_EQ(units[4].same_work_as, 4) << "the last block runs its MLP on fewer tokens";
  }
}

TEST(Groups, KeepTheOrderInWhichCheckpointsStoreErrorFeedback) {
  const Engine engine = random_qwen3({.everything = true});
  std::string modules;
  for (const TensorSpec& tensor : engine.spec().find("model.layers.0.mlp.up_proj.weight").first.tensors)
    modules += tensor.module().substr(tensor.module().rfind('.'));
  EXPECT_EQ(modules,
            ".q_proj.k_proj.v_proj.o_proj.q_norm.k_norm.input_layernorm"
            ".gate_proj.up_proj.down_proj.post_attention_layernorm");
}

TEST(DryRun, CountsTheModelsFlops) {
  const Engine engine = random_qwen3({.everything = true});
  const int64_t matrices = 3 * kHidden * (2 * 128 + 2 * 64 + 3 * 300);
  const int64_t attention = 3L * 2 * 128 * (50 * 51 / 2);
  EXPECT_EQ(engine.dry_run(engine.train_program(1), Step(batch_of({50})).inputs).flops,
            6 * (50 * matrices + attention + 50 * kHidden * kVocabulary));
}

TEST(DryRun, TheLastMlpAndTheHeadComputeOnlyScoredTokens) {
  const Engine engine = random_qwen3({.everything = true});
  const auto flops_with = [&](size_t labels) {
    const std::vector<int32_t> ids(50);
    Batch batch;
    batch.add(ids, std::span(ids).first(labels));
    return engine.dry_run(engine.train_program(1), Step(batch).inputs).flops;
  };
  EXPECT_EQ(flops_with(50) - flops_with(10), 40L * 6 * kHidden * (3L * 300 + kVocabulary));
}

TEST(DryRun, OfAGpusFormsCountsTheSameFlopsAndLaunchesNothing) {
  constexpr auto kNever = [](auto...) { ADD_FAILURE() << "a kernel was launched"; };
  for (const model::Tuning& tuning : {model::Tuning{.everything = true}, lora()}) {
    const Engine engine = random_qwen3(tuning, {.device = {.precision = DType::bf16}});
    const int64_t flops = engine.dry_run(engine.train_program(1), Step(batch_of({200, 31, 2})).inputs).flops;
    for (const ops::AttentionKernel* attention : {&ops::kFlashAttention, &ops::kEfficientAttention}) {
      ops::KernelSet kernel_set{{.add_sorted_rows = kNever, .encode_fp8_rows = kNever}};
      kernel_set.device_gemm = true;
      kernel_set.flash_attention = attention;
      const ops::Context gpu(c10::Device("cuda:0"), kernel_set, DType::bf16);
      const Step step(batch_of({200, 31, 2}));
      EXPECT_EQ(dry_run(engine.train_program(1), gpu, engine.pretrained.model, engine.store, alone, step.inputs).flops,
                flops);
    }
  }
}

TEST(Step, WithNoLabelsOrNoRowsLeavesNoOldGradient) {
  for (const model::Tuning& tuning : {model::Tuning{.everything = true}, lora()}) {
    Engine engine = random_qwen3(tuning);
    const Program program = engine.train_program(1);
    for (const Batch& idle : {batch_of({9}, false), Batch()}) {
      EXPECT_GT(engine.run(program, Step(batch_of({20})).inputs).gradient_norm, 0);
      EXPECT_EQ(engine.run(program, Step(idle).inputs).gradient_norm, 0);
    }
  }
}

TEST(Step, TakesNoMemoryFromTheSystemOnceWarm) {
  Engine engine = random_qwen3({.everything = true});
  const Program program = engine.train_program(1);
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
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer holds freed memory back, so it keeps touching new pages";
#endif
  // Fresh tensors would be about 10,000 pages a step. With AVX-512, oneDNN still maps code for each new row count.
  EXPECT_LT((page_faults() - faults) / kSteps,
            kernels::cpu::fastest_gemm_route(DType::f32, DType::f32) == kernels::cpu::GemmRoute::sgemm ? 10 : 2000);
}

}  // namespace
}  // namespace braid::engine
