#include "inference/generate/model_runner.h"

#include "backend/comm/messages.h"
#include "engine/layout/costs.h"

namespace braid {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ImageView, image, index, begin, rows, columns)
}  // namespace braid

namespace braid::inference {
namespace {

// Every rank has a dataset's images, but only the leader has those of a request.
Json as_message(const Batch& batch, const vision::ImageIndex& index) {
  std::map<ImageKey, Json> images;
  for (const nn::ViewRows& part : nn::view_rows_of(batch, {})) {
    const ImageKey& key = part.view.image;
    if (!index.is_kept(key) && !images.contains(key)) images[key] = index.find(key)->to_json();
  }
  Json segments = Json::array();
  for (const Segment& segment : batch.segments) {
    const auto first = batch.tokens.begin() + segment.begin;
    segments.push_back({std::vector(first, first + segment.length), segment.first_position, segment.sequence_length,
                        segment.adapter, segment.pages, segment.sliding.first, segment.sliding.pages,
                        segment.state_from, segment.state_to, segment.views});
  }
  return Json::array({segments, batch.scored_rows, images});
}

Batch from_message(const Json& message) {
  Batch batch;
  for (const Json& segment : message[0]) {
    batch.add(segment[0].get<std::vector<int32_t>>(), {},
              {.first_position = segment[1],
               .sequence_length = segment[2],
               .views = segment[9],
               .adapter = segment[3],
               .pages = segment[4],
               .sliding = {.first = segment[5], .pages = segment[6]},
               .state_from = segment[7],
               .state_to = segment[8]});
  }
  message[1].get_to(batch.scored_rows);
  return batch;
}

}  // namespace

ModelRunner::ModelRunner(engine::Engine& engine, const engine::GeneratorLimits& limits)
    : engine_(engine),
      leader_(engine.strategy.mesh.members(Axis::stage, engine.world.rank()).back()),
      state_{engine::cache_capacity(limits)},
      held_(engine.run(engine.gather_program(), {}).held),
      inputs_{.decode = &state_, .held = &held_},
      program_(engine.decode_program()),
      needs_other_ranks_(std::ranges::any_of(
          program_, [](const engine::Instruction& instruction) { return instruction.among.has_value(); })),
      cuda_graphs_(engine, program_, inputs_, limits) {
  // This pass also allocates the KV cache, so that a lack of memory shows before any request.
  compute({});
}

std::optional<std::vector<Tensor>> ModelRunner::run(std::vector<Batch> own_batches) {
  std::optional<std::vector<Batch>> batches = share_leader_batches(std::move(own_batches));
  if (!batches) return std::nullopt;
  if (batches->size() == 1) {
    if (const auto logits = cuda_graphs_.run(batches->front())) return std::vector{*logits};
  }
  return compute(std::move(*batches));
}

std::optional<std::vector<Batch>> ModelRunner::share_leader_batches(std::vector<Batch> own_batches) {
  if (!needs_other_ranks_) return own_batches.empty() ? std::nullopt : std::optional(std::move(own_batches));
  vision::ImageIndex& index = *engine_.pretrained.source.images->index;
  Json message = Json::array();
  for (const Batch& batch : own_batches) message.push_back(as_message(batch, index));
  const Json all = comm::all_gather(engine_.world.everyone(), message);
  if (std::ranges::all_of(all, [](const Json& batches) { return batches.empty(); })) return std::nullopt;
  std::vector<Batch> batches;
  images_of_pass_.clear();
  for (const Json& batch : all[leader_]) {
    batches.push_back(from_message(batch));
    for (const Json& image : batch[2]) images_of_pass_.push_back(index.add(vision::Image::from_json(image[1])));
  }
  return batches;
}

std::vector<Tensor> ModelRunner::compute(std::vector<Batch> batches) {
  const size_t outputs_wanted = is_leader() ? batches.size() : 0;
  while (std::ssize(batches) < micro_batches()) add_filler_row(batches.emplace_back());
  engine::StepInputs inputs = inputs_;
  inputs.micro_batches = batches;
  std::vector<Tensor> logits = engine_.run(program_, inputs).outputs;
  logits.resize(outputs_wanted);
  return logits;
}

}  // namespace braid::inference
