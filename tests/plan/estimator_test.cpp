#include "plan/estimator.h"

#include <gtest/gtest.h>

#include "backend/comm/in_process.h"
#include "base/log.h"
#include "engine/engine.h"
#include "engine/layout/costs.h"

namespace braid::plan {
namespace {

constexpr int64_t kLength = 96;
constexpr int64_t kRows = 16;

struct Case {
  engine::EngineConfig config;
  int ranks;
  model::Tuning tuning;
  std::string model_type = "qwen3";
  bool has_experts = false;
};

Case drawn_case(uint64_t seed) {
  uint64_t draws = 0;
  const auto below = [&](int count) { return static_cast<int>(RandomKey(seed).bits(draws++) % count); };
  const auto tier = [&] { return std::array{Tier::device, Tier::device, Tier::host, Tier::disk}[below(4)]; };
  Case drawn{{.device = {.name = "cpu", .precision = below(3) == 0 ? DType::bf16 : DType::f32}}};
  LayoutConfig& layout = drawn.config.layout;
  layout.pipeline_stages = 1 + below(3) / 2;
  layout.pipeline_interleave = 1 + below(*layout.pipeline_stages);
  layout.sequence_parallel = 1 + below(4) / 3;
  const int stage_ranks = *layout.sequence_parallel << below(3);
  drawn.ranks = *layout.pipeline_stages * stage_ranks;
  layout.zero = below(4);
  if (layout.zero == 3 && stage_ranks == 4) layout.zero_hpz_partition_size = 2;
  layout.zero_quantized_gradients = layout.zero > 0 && stage_ranks > 1 && below(4) == 0;
  layout.micro_batch_tokens = kLength << below(2);
  layout.recompute = below(2) == 0;
  if (layout.recompute == true && below(2) == 0) layout.recompute_blocks = 1;
  for (auto* option : {&layout.recompute_attention, &layout.tiled_mlp, &layout.tiled_vocabulary})
    *option = below(2) == 0;
  for (auto* option : {&layout.offload_activations, &layout.offload_optimizer, &layout.offload_params})
    *option = tier();
  drawn.config.offload_dir = testing::TempDir();
  drawn.config.step.moment_type = std::array{MomentType::f32, MomentType::bf16, MomentType::int8}[below(3)];
  drawn.tuning.everything = below(2) == 0;
  if (drawn.tuning.everything) return drawn;
  drawn.tuning.adapter.emplace(Json{{"peft_type", "LORA"},
                                    {"r", 4},
                                    {"lora_alpha", 4},
                                    {"use_dora", below(2) == 0},
                                    {"target_modules", "all-linear"}},
                               "test");
  drawn.tuning.quant_type = static_cast<QuantType>(below(4));
  return drawn;
}

// PEFT has no DoRA for them.
Case with_experts(Case drawn, uint64_t seed) {
  drawn.has_experts = true;
  drawn.config.layout.expert_parallel =
      std::min(drawn.ranks / *drawn.config.layout.pipeline_stages, int64_t{1} << seed % 3);
  drawn.tuning.balancing = {0.1, seed % 2 * 0.1};
  if (!drawn.tuning.adapter) return drawn;
  Json fields = drawn.tuning.adapter->fields();
  fields["use_dora"] = false;
  drawn.tuning.adapter.emplace(fields, "test");
  return drawn;
}

model::Pretrained small_model(const Case& drawn) {
  const model::Tuning& tuning = drawn.tuning;
  Json config{{"model_type", drawn.model_type}, {"vocab_size", 500},      {"hidden_size", 64},
              {"intermediate_size", 160},       {"num_hidden_layers", 6}, {"num_attention_heads", 4},
              {"num_key_value_heads", 2},       {"head_dim", 16},         {"tie_word_embeddings", true}};
  config.update({{"linear_num_key_heads", 2},
                 {"linear_num_value_heads", 4},
                 {"linear_key_head_dim", 16},
                 {"linear_value_head_dim", 16},
                 {"mamba_n_heads", 4},
                 {"mamba_d_state", 16},
                 {"shared_intermediate_size", 160},
                 {"block_multiple_of", 32},
                 {"full_attn_idxs", {1, 4}},
                 {"hc_count", 2},
                 {"hc_lowrank", 16},
                 {"mamba_num_heads", 4},
                 {"mamba_head_dim", 16},
                 {"ssm_state_size", 16},
                 {"n_groups", 2},
                 {"hybrid_override_pattern", "M-*-M-"},
                 {"pad_token_id", nullptr}});
  if (drawn.model_type == "granitemoehybrid" && !drawn.has_experts) config["num_local_experts"] = 0;
  // Blocks stay as small, or the buffers for loading one, which are not counted here, would be the peak.
  if (drawn.model_type == "qwen3_5_text" || drawn.model_type == "qwen4_text") config["intermediate_size"] = 64;
  if (drawn.has_experts) {
    config.update(
        {{"model_type", "qwen3_moe"}, {"num_experts", 8}, {"num_experts_per_tok", 2}, {"moe_intermediate_size", 20}});
  }
  return model::open_pretrained({.config = config, .quant_type = tuning.quant_type, .random_seed = 0}, tuning);
}

// On each tier, the most that any rank's store and arena really hold.
PerTier<int64_t> really_held(const Case& drawn, const data::Dataset& rows) {
  PerTier<int64_t> most;
  std::mutex mutex;
  comm::run_ranks_in_process(drawn.ranks, [&](comm::World& world) {
    log::silence_this_thread();
    ops::start_host(1);
    engine::Engine engine(small_model(drawn), drawn.config, world, data::RowProfile(rows, 1));
    engine.store.prepare_to_train(engine.context);
    const std::vector<Batch> batches = engine.worst_case_micro_batches({rows, kRows, engine.row_cost()});
    nn::NextTokenLoss objective(1);
    engine.run(engine.train_program(std::ssize(batches)),
               {batches, &objective, RandomKey(0), {1e-3, 0.9, 0.999, 1e-8}});
    const ops::OffloadAllocator& offload_allocator = engine.store.offload_allocator();
    const std::scoped_lock lock(mutex);
    most[Tier::device] =
        std::max(most[Tier::device], engine.context.peak_bytes() + offload_allocator.bytes_on(Tier::host) +
                                         engine.store.buffer_sizes().disk_bytes());
    most[Tier::disk] = std::max(most[Tier::disk], offload_allocator.bytes_on(Tier::disk));
  });
  return most;
}

TEST(Estimator, CountsWhatRanksReallyHoldOnDrawnLayouts) {
  data::Dataset rows;
  const std::vector<int32_t> tokens(kLength);
  for (int64_t row = 0; row < kRows; ++row) rows.add({{tokens, tokens}});
  // The tokens are all alike, and so choose the same experts.
  for (uint64_t seed = 0; seed < 90; ++seed) {
    Case drawn = seed < 60 ? drawn_case(seed) : with_experts(drawn_case(seed), seed);
    if (seed >= 30)
      drawn.model_type = std::array{"gemma2",           "gemma3_text", "phi3",       "olmo3", "qwen3_5_text",
                                    "granitemoehybrid", "lfm2",        "qwen4_text", "lfm3",  "nemotron_h"}[seed % 10];
    const PerTier<int64_t> held = really_held(drawn, rows);
    ops::start_host(1);
    const model::Pretrained pretrained = small_model(drawn);
    Machine machine = described_machine("laptop");
    machine.ranks_per_node = drawn.ranks;
    machine.host_runtime_bytes = 0;
    const Problem problem{
        &pretrained,
        {.layout = drawn.config.layout, .step = drawn.config.step, .batch_size = kRows, .has_offload_dir = true},
        machine,
        dry_context_for(machine, drawn.config.device),
        {rows, kRows, engine::measure_row_cost(pretrained, drawn.ranks)}};
    const Estimate estimate = Estimator(problem).estimate(drawn.config.layout);
    // The estimate is of the worst case: one expert's workspace for all rows, and all chosen experts on one rank.
    const double slack = drawn.config.layout.expert_parallel > 1 ? 1.3 : pretrained.model.spec.experts > 0 ? 1.1 : 1.03;
    for (const Tier tier : {Tier::device, Tier::disk}) {
      EXPECT_GE(estimate.memory[tier].total(), 0.99 * held[tier]) << seed;
      EXPECT_LE(estimate.memory[tier].total(), slack * held[tier]) << seed;
    }
  }
}

}  // namespace
}  // namespace braid::plan
