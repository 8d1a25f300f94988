#include "model/layers/head.h"

#include "backend/ops/matmul.h"
#include "backend/ops/rows.h"
#include "base/arithmetic.h"

namespace braid::nn {
namespace {

// Each tile reads the whole weight twice and rewrites its gradient, so a tile should have as many tokens as memory
// allows.
constexpr int64_t kTileLogitsOnCpu = 24 << 20;
constexpr int64_t kTileLogitsOnGpu = 640 << 20;
// With fewer tokens than this in a tile, a large vocabulary's GEMMs wait for memory.
constexpr int64_t kTileRowsAtFullSpeed = 256;
// cuBLAS computes whole tiles of this many rows, however few of them are needed.
constexpr int64_t kGemmTileRowsOnGpu = 128;

// Under tiled_vocabulary a tile is square, and about the smallest size at which GEMMs are still fast.
int64_t tile_side(const Pass& pass) {
  return pass.context.device().is_cpu() ? 1024 : 8192;
}

// The projection's backward, over only those vocabulary columns that have gradients left after cce_filter.
Tensor filtered_backward(const Pass& pass, const Linear& projection, const Tensor& gradient,
                         const Tensor& log_prob_gradients) {
  ops::Context& context = pass.context;
  const Tensor columns = ops::filter_gradient(context, gradient, log_prob_gradients);
  if (projection.lora_a) return projection.backward(pass, gradient);
  const Tensor hidden = pass.saved.pop(Linear::kSavedInput);
  const Param& weight = projection.fused_weights[0].weight;
  const ops::Destination weight_gradient = pass.params.gradient(weight);
  if (weight_gradient && !weight_gradient.accumulate) ops::clear(context, weight_gradient.tensor);
  Tensor hidden_gradient = context.zeros({gradient.size(0), weight.shape[1]});
  for (const Tensor& tokens : columns.split(tile_side(pass))) {
    const Tensor kept_columns = ops::gather_columns(context, gradient, tokens);
    ops::matmul(context, kept_columns, pass.params.matrix(weight).picked_rows(context, tokens),
                {hidden_gradient, true});
    if (weight_gradient)
      ops::scatter_rows(context, ops::matmul(context, kept_columns.t(), hidden), tokens,
                        {weight_gradient.tensor, true});
  }
  return hidden_gradient;
}

// The projection is linear, so scaling the hidden states scales the logits, and touches far fewer values.
void divide_logits(const Pass& pass, const Tensor& rows, double divisor) {
  if (divisor != 1) ops::scale(pass.context, rows, 1 / divisor);
}

// Gathers the log-probs of all sequence-parallel ranks with an all-reduce. It is exact, since the other ranks add
// zeros.
std::vector<float> all_gather_log_probs(const Pass& pass, const Tensor& log_probs) {
  const DeviceBatch& batch = pass.batch;
  std::vector<float> own = pass.context.download(log_probs);
  if (!batch.is_divided() || batch.all_labels.empty()) return own;
  std::vector<float> all(batch.all_labels.size());
  for (size_t i = 0; i < own.size(); ++i) all[batch.label_places[i]] = own[i];
  const Tensor sums = pass.context.upload(all);
  const Tensor staging = pass.context.empty(sums.sizes());
  if (!pass.context.dry()) batch.sequence.all_reduce(sums, staging);
  return pass.context.download(sums);
}

}  // namespace

// A step's peak memory is here, so fewer tokens get a smaller tile. The tile never shrinks as the token count grows,
// because the largest micro-batch must be the one that needs the most memory.
int64_t Head::tile_rows(const Pass& pass, int64_t scored) const {
  if (pass.savings.tiled_vocabulary) return tile_side(pass);
  const int64_t max_logits = pass.context.device().is_cpu() ? kTileLogitsOnCpu : kTileLogitsOnGpu;
  // The logits may exceed that, up to a quarter of the weight's size.
  const int64_t hidden = projection.fused_weights[0].weight.shape[1];
  const int64_t max_rows =
      std::max(ceil_div(max_logits, projection.outputs), std::min(kTileRowsAtFullSpeed, hidden / 4));
  const int64_t rows = std::clamp(ceil_div(scored, 2), ceil_div(max_rows, 2), max_rows);
  return pass.context.device().is_cpu() ? rows : round_up(rows, kGemmTileRowsOnGpu);
}

int64_t Head::tile_columns(const Pass& pass) const {
  if (!pass.savings.tiled_vocabulary) return projection.outputs;
  return std::min(tile_side(pass), round_up(ceil_div(projection.outputs, 4), 8));
}

// The temperature divides the capped logits. That is the same as dividing both the hidden states and the cap. In
// generation the sampler applies it.
double Head::softcap_at_temperature(const Pass& pass) const {
  return pass.mode == Mode::decode ? softcap : softcap / pass.scoring.temperature;
}

Tensor Head::logits_of(const Pass& pass, const Linear& part, const Tensor& hidden, int64_t first_id) const {
  Tensor logits = part.forward(pass, hidden);
  token_rows.replace_logits(pass, hidden, logits, first_id);
  if (softcap != 0) ops::softcap_logits(pass.context, logits, softcap_at_temperature(pass));
  return logits;
}

ops::LogProbs Head::score(const Pass& pass, const Tensor& hidden, const Tensor& targets) const {
  ops::Context& context = pass.context;
  SavedTensors discarded = SavedTensors::discarding();
  const Pass scoring = pass.with_saved(discarded);
  const int64_t width = tile_columns(pass);
  if (width >= projection.outputs) return ops::log_probs(context, logits_of(scoring, projection, hidden, 0), targets);
  const Shape shape{ceil_div(projection.outputs, width), hidden.size(0)};
  const ops::LogProbs parts{context.empty(shape), context.empty(shape)};
  for (int64_t first = 0; first < projection.outputs; first += width) {
    const Linear part = projection.narrowed(first, std::min(width, projection.outputs - first));
    const ops::LogProbs within = ops::log_probs(context, logits_of(scoring, part, hidden, first), targets, first);
    ops::copy(context, within.of_targets, parts.of_targets[first / width]);
    ops::copy(context, within.log_sum_exps, parts.log_sum_exps[first / width]);
  }
  return ops::join_parts(context, parts, targets, width);
}

Tensor Head::score_all(const Pass& pass, const Tensor& hidden) const {
  const int64_t scored = hidden.size(0);
  const int64_t height = tile_rows(pass, scored);
  Tensor log_probs = pass.context.empty({scored});
  for (int64_t begin = 0; begin < scored; begin += height) {
    const auto tile = [&](const Tensor& rows) { return rows.slice(0, begin, begin + height); };
    ops::copy(pass.context, score(pass, tile(hidden), tile(pass.batch.targets)).of_targets, tile(log_probs));
  }
  return log_probs;
}

// Runs forward and backward on one tile of hidden states, and returns their gradient.
Tensor Head::tile_backward(const Pass& pass, const Tensor& hidden, const Tensor& targets,
                           std::span<const Label> labels) const {
  ops::Context& context = pass.context;
  const int64_t width = tile_columns(pass);
  const Tensor full_logits = width >= projection.outputs ? logits_of(pass, projection, hidden, 0) : Tensor();
  const ops::LogProbs scores =
      full_logits.defined() ? ops::log_probs(context, full_logits, targets) : score(pass, hidden, targets);
  const Tensor log_prob_gradients = pass.objective->coefficients(context, labels, scores.of_targets);
  const auto part_backward = [&](const Linear& part, const Tensor& logits, int64_t first) {
    ops::log_probs_backward(context, logits, targets, scores.log_sum_exps, log_prob_gradients, first,
                            softcap_at_temperature(pass));
    const Tensor token_rows_gradient = token_rows ? token_rows.logits_backward(pass, hidden, logits, first) : Tensor();
    Tensor gradient = pass.savings.cce_filter ? filtered_backward(pass, part, logits, log_prob_gradients)
                                              : part.backward(pass, logits);
    if (token_rows) ops::add(context, gradient, token_rows_gradient);
    return gradient;
  };
  if (full_logits.defined()) return part_backward(projection, full_logits, 0);
  Tensor sums = context.zeros(hidden.sizes());
  for (int64_t first = 0; first < projection.outputs; first += width) {
    const Linear part = projection.narrowed(first, std::min(width, projection.outputs - first));
    ops::add(context, sums, part_backward(part, logits_of(pass, part, hidden, first), first));
  }
  return sums;
}

NamedTensors Head::forward(const Pass& pass, const NamedTensors& inputs) const {
  const Tensor hidden = [&] {
    const Tensor& given = inputs.at(kHiddenStates);
    const Tensor x =
        input_rows == RowKind::tokens ? ops::gather_rows(pass.context, given, pass.batch.scored_rows) : given;
    return connection ? connection->forward(pass.on_scored_rows(), x).input : norm.forward(pass, x);
  }();
  if (pass.mode == Mode::decode) {
    divide_logits(pass, hidden, logit_divisor);
    return {{kModelOutput, logits_of(pass.on_scored_rows(), projection, hidden, 0)}};
  }
  divide_logits(pass, hidden, logit_divisor * pass.scoring.temperature);
  if (pass.mode == Mode::train) {
    pass.saved.push("head input", hidden);
    return {};
  }
  return {{kModelOutput, score_all(pass, hidden)}};
}

NamedTensors Head::backward(const Pass& pass, const NamedTensors& /*gradients*/) const {
  const Tensor hidden = pass.saved.pop("head input");
  if (pass.scoring.by_sequence)
    pass.objective->preview(pass.batch.all_labels, all_gather_log_probs(pass, score_all(pass, hidden)));
  const Tensor hidden_gradient = pass.context.activations(hidden.sizes());
  const int64_t scored = hidden.size(0);
  const int64_t height = tile_rows(pass, scored);
  // With no scored tokens there is still one empty tile, whose first write zeroes the projection's gradient.
  for (int64_t begin = 0; begin == 0 || begin < scored; begin += height) {
    const auto tile = [&](const Tensor& rows) { return rows.slice(0, begin, begin + height); };
    Pass tile_pass = pass;
    if (pass.row_keys.defined()) tile_pass.row_keys = tile(pass.batch.scored_row_keys);
    const auto labels = std::span(pass.batch.labels).subspan(begin, std::min(height, scored - begin));
    ops::copy(pass.context, tile_backward(tile_pass, tile(hidden), tile(pass.batch.targets), labels),
              tile(hidden_gradient));
  }
  divide_logits(pass, hidden_gradient, logit_divisor * pass.scoring.temperature);
  const Tensor x_gradient = connection ? connection->backward(pass.on_scored_rows(), {hidden_gradient})
                                       : norm.backward(pass, hidden_gradient);
  return {{kHiddenStates,
           input_rows == RowKind::tokens ? pass.batch.spread_scored_rows(pass.context, x_gradient) : x_gradient}};
}

}  // namespace braid::nn
