#include "generate/passes.h"

#include "comm/messages.h"

namespace braid {
namespace {

Json as_message(const Batch& batch) {
  Json segments = Json::array();
  for (const Segment& segment : batch.segments) {
    const auto first = batch.tokens.begin() + segment.begin;
    segments.push_back(
        {std::vector(first, first + segment.length), segment.first_position, segment.adapter, segment.pages});
  }
  return Json::array({segments, batch.scored_rows});
}

Batch from_message(const Json& message) {
  Batch batch;
  for (const Json& segment : message[0]) {
    batch.add(segment[0].get<std::vector<int32_t>>(), {},
              {.first_position = segment[1], .adapter = segment[2], .pages = segment[3]});
  }
  message[1].get_to(batch.scored_rows);
  return batch;
}

// Whole weights that the store holds stay as the first pass has gathered them.
Program without_lasting_gathers(Program program) {
  std::erase_if(program, [](const Instruction& instruction) {
    return instruction.op == Instruction::gather && instruction.writes[0].kind == Resource::weights;
  });
  return program;
}

}  // namespace

Passes::Passes(Engine& engine, const GeneratorLimits& limits)
    : engine_(engine),
      leader_(engine.strategy.mesh.members(Axis::stage, engine.world.rank()).back()),
      state_{.pages = limits.pages() + 1},
      program_(without_lasting_gathers(engine.forward_program(micro_batches()))),
      replays_(engine, program_, state_, limits) {
  // This also makes the cache, so that a lack of memory shows before any request.
  compute(engine.forward_program(micro_batches()), {});
}

std::optional<std::vector<float>> Passes::run(std::vector<Batch> own) {
  std::optional<std::vector<Batch>> batches = batches_of_leader(std::move(own));
  if (!batches) return std::nullopt;
  if (batches->size() == 1) {
    if (auto logits = replays_.run(batches->front())) return logits;
  }
  return compute(program_, std::move(*batches));
}

std::optional<std::vector<Batch>> Passes::batches_of_leader(std::vector<Batch> own) {
  if (engine_.world.size() == 1) return own.empty() ? std::nullopt : std::optional(std::move(own));
  Json message = Json::array();
  for (const Batch& batch : own) message.push_back(as_message(batch));
  const Json all = all_gather(engine_.world.everyone(), message);
  if (std::ranges::all_of(all, [](const Json& batches) { return batches.empty(); })) return std::nullopt;
  std::vector<Batch> batches;
  for (const Json& batch : all[leader_]) batches.push_back(from_message(batch));
  return batches;
}

std::vector<float> Passes::compute(const Program& program, std::vector<Batch> batches) {
  const size_t wanted = leads() ? batches.size() : 0;
  while (std::ssize(batches) < micro_batches()) add_filler_row(batches.emplace_back());
  const std::vector<Tensor> outputs = engine_.run(program, {.micro_batches = batches, .decode = &state_}).outputs;
  std::vector<float> logits = wanted > 0 ? engine_.context.download(outputs[0]) : std::vector<float>();
  for (size_t i = 1; i < wanted; ++i)
    std::ranges::copy(engine_.context.download(outputs[i]), std::back_inserter(logits));
  return logits;
}

}  // namespace braid
