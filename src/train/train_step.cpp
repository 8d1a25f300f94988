#include "train/train_step.h"

#include <cmath>

#include "backend/comm/messages.h"
#include "backend/device/device.h"
#include "train/balancing.h"

namespace braid::train {
namespace {

// What one rank measured in a step.
struct RankStats {
  int64_t peak_memory_bytes = 0;
  int64_t sent_inside_nodes = 0;
  int64_t sent_across_nodes = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankStats, peak_memory_bytes, sent_inside_nodes, sent_across_nodes)

void add_stats_of_all_ranks(comm::Comm& everyone, const RankStats& own, StepMetrics& metrics) {
  for (const RankStats& rank : comm::all_gather(everyone, own).get<std::vector<RankStats>>()) {
    metrics.peak_memory_bytes = std::max(metrics.peak_memory_bytes, rank.peak_memory_bytes);
    metrics.bytes_sent_inside_nodes += rank.sent_inside_nodes;
    metrics.bytes_sent_across_nodes += rank.sent_across_nodes;
  }
}

}  // namespace

StepMetrics TrainStep::run(const StepBatch& batch, LossScale& loss_scale) const {
  StepMetrics metrics{.step = step + 1,
                      .learning_rate = config.schedule.at(step),
                      .tokens = batch.tokens,
                      .label_tokens = batch.label_tokens};
  if (engine.strategy.precision != DType::f16) {
    attempt(batch, 1, metrics);
    return metrics;
  }

  // A step that overflows is retried with a lower loss scale, so no batch is lost to finding the scale.
  LossScale tried = loss_scale;
  do {
    metrics.loss_scale = tried.value;
    attempt(batch, tried.value, metrics);
  } while (metrics.skipped() && std::isfinite(metrics.loss) && tried.lower_after_overflow());
  if (!metrics.skipped()) {
    loss_scale = tried;
    loss_scale.count_good_step();
  }
  return metrics;
}

engine::AdamW TrainStep::optimizer(double learning_rate, double loss_scale) const {
  const OptimizerConfig& adam = config.optimizer;
  return {.learning_rate = learning_rate,
          .beta1 = adam.beta1,
          .beta2 = adam.beta2,
          .epsilon = adam.epsilon,
          .weight_decay = adam.weight_decay,
          .max_norm = adam.max_grad_norm,
          .number = updates + 1,
          .loss_scale = loss_scale,
          .dither = RandomKey(config.seed).with("moments").with(updates),
          .decays_all = adam.decays_norms_and_biases};
}

void TrainStep::attempt(const StepBatch& batch, double loss_scale, StepMetrics& metrics) const {
  engine::StepInputs inputs{.micro_batches = batch.micro_batches,
                            .optimizer = optimizer(metrics.learning_rate, loss_scale),
                            .before_changing_state = wait_for_save,
                            .trace = trace};
  if (config.applies_dropout) inputs.noise = RandomKey(config.seed).with("dropout").with(step);
  std::optional<RoutingStep> routing;
  if (engine.spec().experts > 0) {
    routing.emplace(engine, batch.trained_tokens, loss_scale);
    inputs.routing = &routing->tally();
  }

  RankStats stats;
  StepLoss loss = task.train_on_batch(loss_scale, [&](nn::Objective& objective) {
    inputs.objective = &objective;
    const comm::BytesSent before = engine.world.bytes_sent();
    metrics.grad_norm = engine.run(engine.train_program(std::ssize(batch.micro_batches)), inputs).gradient_norm;
    // A rank with nothing to update has not waited for the copy yet. No step may end before every rank has written the
    // previous snapshot's commit marker.
    wait_for_save();
    const comm::BytesSent after = engine.world.bytes_sent();
    stats = {.peak_memory_bytes = ops::peak_memory_bytes(engine.context.device()),
             .sent_inside_nodes = after.inside_nodes - before.inside_nodes,
             .sent_across_nodes = after.across_nodes - before.across_nodes};
  });
  metrics.loss = loss.value;
  metrics.task_metrics = std::move(loss.metrics);
  if (routing) routing->finish(config.moe_bias_update_rate, metrics);
  add_stats_of_all_ranks(engine.world.everyone(), stats, metrics);
}

}  // namespace braid::train
