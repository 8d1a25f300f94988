#include "inference/generate/generator.h"

#include <cmath>

#include "backend/ops/rows.h"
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

// Returns how many of the slice's last tokens need logits.
int64_t scored_rows(const Slice& slice) {
  if (slice.sequence->scores_all_tokens) return slice.count;
  return slice.reaches_end() ? 1 : 0;
}

// Builds a batch, and sorts `slices` into its order: decode slices before prefill slices, and then by adapter.
Batch batch_of(std::span<Slice> slices) {
  std::ranges::stable_sort(slices, {},
                           [](const Slice& slice) { return std::pair(slice.count > 1, slice.sequence->adapter); });
  Batch batch;
  for (const Slice& slice : slices) {
    const Sequence& sequence = *slice.sequence;
    batch.add_part(sequence.tokens, slice.count,
                   {.first_position = slice.first,
                    .adapter = sequence.adapter,
                    .pages = sequence.pages,
                    .sliding = sequence.sliding,
                    .state_from = slice.state_from,
                    .state_to = slice.state_to});
    for (int64_t row = batch.rows() - scored_rows(slice); row < batch.rows(); ++row) batch.scored_rows.push_back(row);
  }
  return batch;
}

std::optional<SlidingPool> sliding_pool_for(const engine::GeneratorLimits& limits) {
  if (!limits.slides()) return std::nullopt;
  return SlidingPool(limits.sliding_pages(), limits.window, limits.pass_tokens);
}

}  // namespace

Generator::Generator(engine::Engine& engine, const engine::GeneratorLimits& limits)
    : context_(engine.context),
      limits_(limits),
      runner_(engine, limits),
      scheduler_(limits.pages(), limits.sequences, limits.pass_tokens, engine.spec().longest_forked_sequence(),
                 engine.spec().is_recurrent() ? limits.state_slots() : 0, sliding_pool_for(limits)) {
  check_length_limit(engine.pretrained, limits.context);
  if (engine.spec().whole_view_tokens > 0) scheduler_.keep_views_whole();
}

void Generator::submit(Request request) {
  expect(is_leader() && !request.prompt.empty() && request.max_tokens > 0 && request.most_tokens() <= limits_.context,
         "a request is checked before it is submitted");
  RequestSequence& sequence = sequences_.emplace_back(
      RequestSequence{{request.prompt, request.adapter, request.group, request.scores_prompt}, std::move(request)});
  if (sequence.request.grammar.compiled) sequence.cursor.emplace(sequence.request.grammar, sequence.request.stop_ids);
  scheduler_.add(sequence);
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
  const std::vector<std::span<Slice>> parts = split_slices(runner_.micro_batches(), slices);
  batches.reserve(parts.size());
  for (const std::span<Slice> part : parts) batches.push_back(batch_of(part));
  const std::optional<std::vector<Tensor>> logits = runner_.run(std::move(batches));
  if (!logits) return false;
  for (size_t index = 0; index < parts.size(); ++index) {
    std::vector<RequestSequence*> at_end;
    for (const Slice& slice : parts[index]) {
      if (slice.reaches_end()) at_end.push_back(static_cast<RequestSequence*>(slice.sequence));
    }
    const Tensor next = score_prompts(parts[index], (*logits)[index]);
    if (!at_end.empty()) sample_next_tokens(at_end, next);
  }
  return true;
}

// Scores the prompt tokens that the logits predict, and returns the other rows, from which new tokens are sampled.
Tensor Generator::score_prompts(std::span<const Slice> slices, const Tensor& logits) {
  std::vector<int64_t> other_rows;
  for (int64_t row = 0; const Slice& slice : slices) {
    auto& sequence = static_cast<RequestSequence&>(*slice.sequence);
    const int64_t count = scored_rows(slice) - (slice.reaches_end() ? 1 : 0);
    if (count > 0) {
      // A sequence that was preempted scores its prompt again from the start.
      sequence.prompt_scores.resize(slice.first);
      for (const auto& scored :
           score(context_, logits.narrow(0, row, count), std::span(sequence.tokens).subspan(slice.first + 1, count),
                 sequence.request.sampling.top_log_probs.value_or(0)))
        sequence.prompt_scores.push_back(scored.value_or(SampledToken{.token = {.log_prob = NAN}}));
    }
    if (slice.reaches_end()) other_rows.push_back(row + count);
    row += scored_rows(slice);
  }
  if (other_rows.empty() || std::ssize(other_rows) == logits.size(0)) return logits;
  return ops::gather_rows(context_, logits, context_.upload(other_rows));
}

void Generator::sample_next_tokens(std::span<RequestSequence* const> sequences, const Tensor& logits) {
  std::vector<SamplingRequest> requests;
  for (const RequestSequence* sequence : sequences) {
    const Request& request = sequence->request;
    requests.push_back({request.sampling, sequence->tokens, std::ssize(request.prompt),
                        request.seed.with(sequence->tokens.size()),
                        sequence->cursor ? sequence->cursor->allowed() : std::span<const uint32_t>()});
  }
  const std::vector<std::optional<SampledToken>> choices = sample(context_, logits, requests);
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
  piece.prompt_scores = std::exchange(sequence.prompt_scores, {});
  sequence.scores_all_tokens = false;
  if (sequence.cursor) {
    sequence.cursor->accept(token);
    if (sequence.cursor->is_at_end())
      piece.finish = sequence.cursor->is_complete() ? Finish::stop_string : Finish::length;
  }
  if (piece.finish == Finish::not_yet && std::ssize(sequence.tokens) == request.most_tokens())
    piece.finish = Finish::length;
  if (request.stop_ids.contains(token)) piece.finish = Finish::stop_token;
  if (!request.text) return piece;
  if (piece.finish != Finish::stop_token) piece.text = request.text->add(token);
  if (piece.finish != Finish::not_yet) piece.text += request.text->finish();
  if (request.text->stopped() && piece.finish != Finish::stop_token) piece.finish = Finish::stop_string;
  return piece;
}

}  // namespace braid::inference
