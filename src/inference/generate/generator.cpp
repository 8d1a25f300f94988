#include "inference/generate/generator.h"

#include "backend/kernels/cpu/parallel.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace braid::inference {
namespace {

// Splits the slices into at most `parts` micro-batches of about equally many tokens. It keeps their order, since a
// slice may read KV cache pages that an earlier one writes.
std::vector<std::span<Slice>> split_slices(int parts, std::span<Slice> slices) {
  int64_t tokens_left = 0;
  for (const Slice& slice : slices) tokens_left += slice.count;
  std::vector<std::span<Slice>> micro_batches;
  for (; !slices.empty(); --parts) {
    const int64_t left_for_others = tokens_left - ceil_div(tokens_left, parts);
    size_t count = 0;
    for (; tokens_left > left_for_others; ++count) tokens_left -= slices[count].count;
    micro_batches.push_back(slices.first(count));
    slices = slices.subspan(count);
  }
  return micro_batches;
}

// Builds a batch, and sorts `slices` into its order: decode slices before prefill slices, and then by adapter.
Batch batch_of(std::span<Slice> slices) {
  std::ranges::stable_sort(slices, {},
                           [](const Slice& slice) { return std::pair(slice.count > 1, slice.sequence->adapter); });
  Batch batch;
  for (const Slice& slice : slices) {
    const Sequence& sequence = *slice.sequence;
    batch.add(std::span(sequence.tokens).subspan(slice.first, slice.count), {},
              {.first_position = slice.first,
               .sequence_length = std::ssize(sequence.tokens),
               .adapter = sequence.adapter,
               .pages = sequence.pages,
               .state_from = slice.state_from,
               .state_to = slice.state_to});
    if (slice.reaches_end()) batch.scored_rows.push_back(batch.rows() - 1);
  }
  return batch;
}

}  // namespace

Generator::Generator(engine::Engine& engine, const engine::GeneratorLimits& limits)
    : limits_(limits),
      runner_(engine, limits),
      scheduler_(limits.pages(), limits.sequences, limits.pass_tokens, engine.spec().longest_forked_sequence(),
                 engine.spec().is_recurrent() ? limits.state_slots() : 0) {
  check_length_limit(engine.pretrained, limits.context);
}

void Generator::submit(Request request) {
  expect(is_leader() && !request.prompt.empty() && request.max_tokens > 0 && request.most_tokens() <= limits_.context,
         "a request is checked before it is submitted");
  sequences_.emplace_back(RequestSequence{{request.prompt, request.adapter, request.group}, std::move(request)});
  scheduler_.add(sequences_.back());
}

bool Generator::step() {
  drop_cancelled();
  return !sequences_.empty() && run_pass();
}

bool Generator::advance(int passes) {
  for (; passes > 0; --passes) {
    // A rank with no request of its own still runs the pass if another rank needs it.
    const bool ran = step() || run_pass();
    if (!ran) break;
  }
  return passes == 0;
}

void Generator::finish() {
  while (advance(1)) {
  }
}

void Generator::drop_cancelled() {
  sequences_.remove_if([&](RequestSequence& sequence) {
    if (!sequence.request.cancelled || !*sequence.request.cancelled) return false;
    scheduler_.remove(sequence);
    return true;
  });
}

bool Generator::run_pass() {
  std::vector<Slice> slices = scheduler_.next_pass();
  std::vector<Batch> batches;
  for (const std::span<Slice> part : split_slices(runner_.micro_batches(), slices)) batches.push_back(batch_of(part));
  std::optional<std::vector<float>> logits = runner_.run(std::move(batches));
  if (!logits) return false;
  std::vector<RequestSequence*> scored;
  for (const Slice& slice : slices) {
    if (slice.reaches_end()) scored.push_back(static_cast<RequestSequence*>(slice.sequence));
  }
  if (!scored.empty()) sample_next_tokens(scored, *logits);
  return true;
}

void Generator::sample_next_tokens(std::span<RequestSequence* const> sequences, std::span<float> logits) {
  const size_t vocabulary = logits.size() / sequences.size();
  std::vector<std::optional<SampledToken>> choices(sequences.size());
  kernels::cpu::parallel_tasks(std::ssize(sequences), [&](int /*thread*/, int64_t i) {
    const std::vector<int32_t>& tokens = sequences[i]->tokens;
    const Request& request = sequences[i]->request;
    choices[i] = sample(logits.subspan(i * vocabulary, vocabulary), request.sampling,
                        {tokens, std::ssize(request.prompt)}, request.seed.with(tokens.size()));
  });
  for (size_t i = 0; i < sequences.size(); ++i) {
    TokenOutput piece = next_piece(*sequences[i], choices[i]);
    const bool finished = piece.finish != Finish::not_yet;
    sequences[i]->request.on_token(std::move(piece));
    if (!finished) continue;
    scheduler_.remove(*sequences[i]);
    sequences_.remove_if([&](const RequestSequence& sequence) { return &sequence == sequences[i]; });
  }
}

TokenOutput Generator::next_piece(RequestSequence& sequence, const std::optional<SampledToken>& choice) {
  if (!choice) return {.finish = Finish::not_finite};
  Request& request = sequence.request;
  const int32_t token = choice->token.id;
  sequence.tokens.push_back(token);
  TokenOutput piece{.choice = *choice, .reused_tokens = sequence.reused_tokens.value_or(0)};
  if (std::ssize(sequence.tokens) == request.most_tokens()) piece.finish = Finish::length;
  if (request.stop_ids.contains(token)) piece.finish = Finish::stop_token;
  if (!request.text) return piece;
  if (piece.finish != Finish::stop_token) piece.text = request.text->add(token);
  if (piece.finish != Finish::not_yet) piece.text += request.text->finish();
  if (request.text->stopped() && piece.finish != Finish::stop_token) piece.finish = Finish::stop_string;
  return piece;
}

}  // namespace braid::inference
