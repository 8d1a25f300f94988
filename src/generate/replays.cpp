#include "generate/replays.h"

#include <bit>
#include <cmath>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/log.h"

namespace braid {
namespace {

// No lane takes part, and no other rank.
bool only_computes(const Instruction& instruction) {
  const Instruction::Op op = instruction.op;
  return op == Instruction::load || op == Instruction::forward || op == Instruction::release;
}

void check_same_logits(std::span<const float> replayed, std::span<const float> computed) {
  for (size_t i = 0; i < computed.size(); ++i) {
    if (!std::isfinite(computed[i]) || std::abs(replayed[i] - computed[i]) <= 0.02F * (1 + std::abs(computed[i])))
      continue;
    throw RunError("a replay gave the logit {} in place of {}", replayed[i], computed[i]);
  }
}

}  // namespace

Replays::Replays(Engine& engine, const Program& program, const StepInputs& inputs, const GeneratorLimits& limits)
    : engine_(engine),
      program_(program),
      inputs_(inputs),
      most_pages_(ceil_div(limits.context, kPageTokens)),
      // The portable attention would read the longest context for every row, and experts' rows vary.
      works_(engine.spec().experts == 0 && engine.context.forms().record != nullptr &&
             engine.context.forms().paged_attention != nullptr && std::ranges::all_of(program, only_computes)) {}

std::optional<std::vector<float>> Replays::run(Batch batch) {
  const int64_t rows = batch.rows();
  const int adapter = batch.segments[0].adapter;
  const auto is_alike = [&](const Segment& segment) { return segment.length == 1 && segment.adapter == adapter; };
  if (!works_ || std::ssize(batch.scored_rows) != rows || !std::ranges::all_of(batch.segments, is_alike))
    return std::nullopt;

  while (!std::has_single_bit<uint64_t>(batch.rows())) add_filler_row(batch, adapter);
  const DeviceBatch input = load(batch);
  const auto [recording, is_new] = recordings_.try_emplace({batch.rows(), adapter});
  if (is_new) {
    try {
      record(recording->second, batch.rows(), adapter);
      // The replay goes first, or it could pass by reading what the other has cached.
      const std::vector<float> replayed = replay(recording->second, input);
      check_same_logits(replayed, engine_.context.download(compute(input)));
    } catch (const std::exception& error) {
      log::warn("PASSES CANNOT BE REPLAYED on {}, so generation is slower: {}", engine_.context.device().str(),
                first_line(error.what()));
      works_ = false;
      recordings_.clear();
      return std::nullopt;
    }
  }
  std::vector<float> logits = replay(recording->second, input);
  logits.resize(logits.size() / batch.rows() * rows);
  return logits;
}

DeviceBatch Replays::load(const Batch& batch) {
  return {engine_.context, batch, engine_.world.alone(), engine_.pretrained.model.rope, std::nullopt};
}

Tensor Replays::compute(const DeviceBatch& input) {
  StepInputs inputs = inputs_;
  inputs.loaded = &input;
  return engine_.run(program_, inputs).outputs[0];
}

void Replays::record(Recording& recording, int64_t rows, int adapter) {
  Batch filler;
  while (filler.rows() < rows) add_filler_row(filler, adapter);
  filler.segments[0].pages.resize(most_pages_, kScratchPage);
  const DeviceBatch& input = recording.input.emplace(load(filler));
  // What layers keep from their first pass must not become a part of the recording.
  compute(input);
  recording.replay = engine_.context.forms().record([this, &recording, &input] { recording.logits = compute(input); });
}

std::vector<float> Replays::replay(const Recording& recording, const DeviceBatch& input) {
  recording.input->refill(engine_.context, input);
  recording.replay();
  return engine_.context.download(recording.logits);
}

}  // namespace braid
