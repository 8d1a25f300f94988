#include "train/train_step.h"

#include <cmath>

#include "backend/comm/messages.h"
#include "backend/device/device.h"

namespace braid::train {
namespace {

// What one rank measured in a step.
struct RankStats {
  int64_t peak_memory_bytes = 0;
  int64_t sent_inside_nodes = 0;
  int64_t sent_across_nodes = 0;
  int64_t computed_tokens = 0;
  int64_t saved_tokens = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankStats, peak_memory_bytes, sent_inside_nodes, sent_across_nodes, computed_tokens,
                                   saved_tokens)

void add_stats_of_all_ranks(comm::Comm& everyone, const RankStats& own, StepMetrics& metrics) {
  double saved_tokens = 0;
  double all_tokens = 0;
  for (const RankStats& rank : comm::all_gather(everyone, own).get<std::vector<RankStats>>()) {
    metrics.peak_memory_bytes = std::max(metrics.peak_memory_bytes, rank.peak_memory_bytes);
    metrics.bytes_sent_inside_nodes += rank.sent_inside_nodes;
    metrics.bytes_sent_across_nodes += rank.sent_across_nodes;
    saved_tokens += rank.saved_tokens;
    all_tokens += rank.saved_tokens + rank.computed_tokens;
  }
  metrics.shared_prefix_share = saved_tokens / std::max(all_tokens, 1.0);
}

void add_routing(const engine::RoutingMetrics& routing, const nn::Balancing& balancing, StepMetrics& metrics) {
  metrics.loss += routing.weighted_loss;
  if (balancing.balance_coefficient > 0) metrics.task_metrics["aux_loss"] = routing.aux_loss;
  if (balancing.z_coefficient > 0) metrics.task_metrics["z_loss"] = routing.z_loss;
  metrics.task_metrics["max_expert_load"] = routing.max_expert_load;
  metrics.task_metrics["dropped_share"] = routing.dropped_share;
  for (const auto& [unit, loads] : routing.loads) metrics.expert_loads[unit] = loads;
}

void attempt_step(engine::Session& session, Task& task, bool applies_dropout, StepMetrics& metrics) {
  const engine::Engine& engine = session.engine();
  const comm::BytesSent before = engine.world.bytes_sent();
  task.forward_backward({.is_last = true, .applies_dropout = applies_dropout, .dropout_step = metrics.step - 1});
  const engine::UpdateResult update = session.optim_step(metrics.learning_rate);
  const comm::BytesSent after = engine.world.bytes_sent();
  const RankStats stats{.peak_memory_bytes = ops::peak_memory_bytes(engine.context.device()),
                        .sent_inside_nodes = after.inside_nodes - before.inside_nodes,
                        .sent_across_nodes = after.across_nodes - before.across_nodes,
                        .computed_tokens = update.tokens.computed,
                        .saved_tokens = update.tokens.saved};

  StepLoss loss = task.step_loss();
  metrics.loss = loss.value;
  metrics.task_metrics = std::move(loss.metrics);
  metrics.grad_norm = update.grad_norm;
  if (update.routing) add_routing(*update.routing, engine.pretrained.tuning.balancing, metrics);
  add_stats_of_all_ranks(session.everyone(), stats, metrics);
}

}  // namespace

void train_on_batch(engine::Session& session, Task& task, bool applies_dropout, StepMetrics& metrics) {
  if (session.engine().strategy.precision != DType::f16) return attempt_step(session, task, applies_dropout, metrics);

  // A step that overflows is retried with a lower loss scale, so no batch is lost to finding the scale.
  const engine::LossScale first_scale = session.optimizer_state.loss_scale;
  do {
    metrics.loss_scale = session.loss_scale();
    attempt_step(session, task, applies_dropout, metrics);
  } while (metrics.skipped() && std::isfinite(metrics.loss) && session.loss_scale() < metrics.loss_scale);
  // If no scale has helped, the scale was not the cause.
  if (metrics.skipped()) session.optimizer_state.loss_scale = first_scale;
}

}  // namespace braid::train
