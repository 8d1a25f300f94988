#include "model/layers/tower.h"

#include <cmath>

#include "backend/ops/rows.h"
#include "backend/ops/tower_ops.h"

namespace braid::nn {
namespace {

// Returns the pass for a view's patches. A patch's dropout depends only on the step and the image.
Pass pass_for_view(const Pass& outer, const ImageView& view, const PatchGrid& grid, SideChannel& side,
                   SavedTensors& saved) {
  Pass pass = outer.with_saved(saved);
  pass.patches = &grid;
  pass.side = &side;
  pass.adapter_runs = {};
  pass.row_keys = Tensor();
  if (!outer.batch.noise) return pass;
  const RandomKey key = outer.batch.noise->with(view.image[0]).with(view.image[1]).with(view.index);
  std::vector<int64_t> keys(grid.places.size());
  for (size_t patch = 0; patch < keys.size(); ++patch) keys[patch] = static_cast<int64_t>(key.bits(patch));
  pass.row_keys = outer.context.upload(keys);
  return pass;
}

}  // namespace

PatchGrid Tower::grid_of(ops::Context& context, const ImageView& view) const {
  const int64_t side = spec.merge_side;
  PatchGrid grid{.rows = view.rows * side, .columns = view.columns * side, .of_each_token = side * side};
  std::vector<int64_t> positions;
  for (int64_t token = 0; token < view.tokens(); ++token) {
    for (int64_t patch = 0; patch < grid.of_each_token; ++patch) {
      const int64_t row = token / view.columns * side + patch / side;
      const int64_t column = token % view.columns * side + patch % side;
      grid.places.push_back({row, column});
      positions.insert(positions.end(), {0, row, column});
    }
  }
  if (rope) grid.cos_sin = ops::rope_cos_sin(context, *rope, positions, {});
  return grid;
}

Tensor Tower::patches_of(ops::Context& context, const ImageView& view) const {
  const int64_t side = spec.patch_side;
  const int64_t count = view.tokens() * spec.merge_side * spec.merge_side;
  const Tensor bytes = context.dry() ? context.empty({count * side * side * vision::kChannels}, at::kByte)
                                     : context.upload(feed->pixels_of(view).values);
  const Tensor pixels =
      bytes.view({view.rows, spec.merge_side, side, view.columns, spec.merge_side, side, vision::kChannels});
  const Tensor ordered =
      spec.has_channels_last ? pixels.permute({0, 3, 1, 4, 2, 5, 6}) : pixels.permute({0, 3, 1, 4, 6, 2, 5});
  const Tensor values = context.empty(ordered.sizes());
  ops::copy(context, ordered, values);

  const vision::Processor& processor = feed->support->required();
  std::vector<float> means(side * side * vision::kChannels);
  std::vector<float> deviations(means.size());
  for (int64_t i = 0; i < std::ssize(means); ++i) {
    const int64_t channel = spec.has_channels_last ? i % vision::kChannels : i / (side * side);
    means[i] = processor.mean[channel];
    deviations[i] = processor.deviation[channel];
  }
  ops::add(context, values.view({count, -1}), context.upload(means), -1);
  ops::divide(context, values.view({count, -1}), context.upload(deviations));
  const Tensor patches = context.activations({count, vision::kChannels, spec.frames, side * side});
  ops::copy(context, values.view({count, vision::kChannels, 1, -1}), patches);
  return patches.flatten(1);
}

Tensor Tower::compute(const Pass& pass, const ImageView& view) const {
  const PatchGrid grid = grid_of(pass.context, view);
  const NamedTensors nothing;
  SideChannel side{nothing};
  SavedTensors discarded = SavedTensors::discarding();
  const Pass inner = pass_for_view(pass, view, grid, side, discarded);
  Tensor x = patches_of(pass.context, view);
  for (const auto& step : steps) x = step->forward(inner, x);
  side.sent[kHiddenStates] = x;
  Tensor features = pass.context.activations({std::ssize(outputs), x.size(0), x.size(1)});
  for (int64_t index = 0; const std::string& name : outputs)
    ops::copy(pass.context, side.sent.at(name), features[index++]);
  return features;
}

Tensor Tower::features_of(const Pass& pass, const ImageView& view, int64_t width) const {
  // A prompt's passes may divide a view between them.
  if (pass.decode != nullptr && pass.decode->divided_view.shows_same_as(view) && pass.decode->its_features.defined())
    return pass.decode->its_features;
  if (const std::optional<std::string> bytes = feed->cache ? feed->cache->read(view) : std::nullopt) {
    return pass.context.upload_bytes(std::span<const char>(*bytes))
        .view(ops::scalar_type(pass.context.precision()))
        .view({std::ssize(outputs), view.tokens(), width});
  }
  Tensor features = compute(pass, view);
  if (feed->cache) feed->cache->write(view, ops::bytes_on_host(features));
  return features;
}

// A dry run's batch has no images. It needs the memory of the largest view, and the work of the usual share of them.
void Tower::count_dry_run(const Pass& pass, const std::function<void(const ImageView&)>& run) const {
  const auto rows = static_cast<int64_t>(std::sqrt(load.largest_view));
  const ImageView largest{.rows = rows, .columns = ceil_div(load.largest_view, rows)};
  OpCost& cost = pass.context.op_cost();
  const OpCost before = cost;
  run(largest);
  const double views_per_token = pass.mode == Mode::decode ? 0 : load.share() / static_cast<double>(largest.tokens());
  const auto scaled = [&](int64_t OpCost::* part) {
    return static_cast<double>(cost.*part - before.*part) * views_per_token;
  };
  // The FLOPs are the same whole number for each token, which the planner relies on to separate a row's costs.
  cost.flops = before.flops + std::llround(scaled(&OpCost::flops)) * pass.batch.all_rows;
  for (const auto part : {&OpCost::traffic_bytes, &OpCost::tensors, &OpCost::launches})
    cost.*part = before.*part + std::llround(scaled(part) * static_cast<double>(pass.batch.all_rows));
}

NamedTensors Tower::forward(const Pass& pass, const NamedTensors& inputs) const {
  ops::Context& context = pass.context;
  const Tensor& embeddings = inputs.at(kHiddenStates);
  NamedTensors results{{kHiddenStates, ops::cloned(context, embeddings)}};
  for (const std::string& name : std::span(outputs).subspan(1))
    results[name] = context.zeros(embeddings.sizes(), embeddings.scalar_type());
  if (context.dry()) {
    count_dry_run(pass, [&](const ImageView& view) { compute(pass, view); });
    return results;
  }
  for (const ViewRows& part : pass.batch.views) {
    const Tensor features = features_of(pass, part.view, embeddings.size(1));
    for (int64_t index = 0; const std::string& name : outputs)
      ops::copy(context, part.in_view(features[index++]), part.in_batch(results[name]));
    if (pass.decode == nullptr || part.end_token == part.view.tokens()) continue;
    pass.decode->divided_view = part.view;
    pass.decode->its_features = features;
  }
  return results;
}

// With recompute_attention, only each step's input is kept, and the step runs a third time just before its backward.
void Tower::backward_view(const Pass& pass, const ImageView& view, const Tensor& gradients) const {
  const PatchGrid grid = grid_of(pass.context, view);
  NamedTensors of_outputs;
  for (int64_t index = 0; const std::string& name : outputs) of_outputs[name] = gradients[index++];
  SideChannel side{of_outputs};
  SavedTensors saved;
  SavedTensors discarded = SavedTensors::discarding();
  const bool keeps_only_inputs = pass.savings.recompute_attention;
  const Pass inner = pass_for_view(pass, view, grid, side, saved);
  const Pass first = inner.with_saved(keeps_only_inputs ? discarded : saved);
  Tensor x = patches_of(pass.context, view);
  for (const auto& step : steps) {
    if (keeps_only_inputs) saved.push("step input", x);
    x = step->forward(first, x);
  }
  x = of_outputs.at(kHiddenStates);
  for (const auto& step : steps | std::views::reverse) {
    if (keeps_only_inputs) step->forward(inner, saved.pop("step input"));
    x = step->backward(inner, x);
  }
  saved.expect_all_used();
}

NamedTensors Tower::backward(const Pass& pass, const NamedTensors& gradients) const {
  ops::Context& context = pass.context;
  const Tensor of_embeddings = ops::cloned(context, gradients.at(kHiddenStates));
  for (const ViewRows& part : pass.batch.views) ops::clear(context, part.in_batch(of_embeddings));
  if (trained.empty()) return {{kHiddenStates, of_embeddings}};

  // A batch with no image writes its gradients too.
  for (const Param& param : trained) pass.params.gradient_sums(context, param);
  const auto zeros_for = [&](const ImageView& view) {
    return context.zeros({std::ssize(outputs), view.tokens(), of_embeddings.size(1)}, of_embeddings.scalar_type());
  };
  if (context.dry()) count_dry_run(pass, [&](const ImageView& view) { backward_view(pass, view, zeros_for(view)); });
  for (const ViewRows& part : context.dry() ? std::span<const ViewRows>() : pass.batch.views) {
    const Tensor of_features = zeros_for(part.view);
    for (int64_t index = 0; const std::string& name : outputs)
      ops::copy(context, part.in_batch(gradients.at(name)), part.in_view(of_features[index++]));
    backward_view(pass, part.view, of_features);
  }
  return {{kHiddenStates, of_embeddings}};
}

}  // namespace braid::nn
