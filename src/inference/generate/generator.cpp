#include "inference/generate/generator.h"

#include "backend/kernels/cpu/parallel.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace braid::inference {
namespace {

// In order, since a slice may read what an earlier one writes, and about even in tokens.
std::vector<std::span<Slice>> cut_into(int parts, std::span<Slice> slices) {
  int64_t tokens_left = 0;
  for (const Slice& slice : slices) tokens_left += slice.count;
  std::vector<std::span<Slice>> cut;
  for (; !slices.empty(); --parts) {
    const int64_t left_for_others = tokens_left - ceil_div(tokens_left, parts);
    size_t count = 0;
    while (tokens_left > left_for_others) tokens_left -= slices[count++].count;
    cut.push_back(slices.first(count));
    slices = slices.subspan(count);
  }
  return cut;
}

// Sorts the slices as the batch has them: those of one token first, and an adapter's together.
Batch batch_of(std::span<Slice> slices) {
  std::ranges::stable_sort(slices, {},
                           [](const Slice& slice) { return std::pair(slice.count > 1, slice.sequence->adapter); });
  Batch batch;
  for (const Slice& slice : slices) {
    const Sequence& sequence = *slice.sequence;
    batch.add(std::span(sequence.tokens).subspan(slice.first, slice.count), {},
              {.first_position = slice.first, .adapter = sequence.adapter, .pages = sequence.pages});
    if (slice.reaches_end()) batch.scored_rows.push_back(batch.rows() - 1);
  }
  return batch;
}

}  // namespace

Generator::Generator(engine::Engine& engine, const engine::GeneratorLimits& limits)
    : limits_(limits), passes_(engine, limits), scheduler_(limits.pages(), limits.sequences, limits.pass_tokens) {}

void Generator::submit(Request request) {
  expect(leads() && !request.prompt.empty() && request.max_tokens > 0 && request.most_tokens() <= limits_.context,
         "a request is checked before it is submitted");
  scheduler_.add(
      answers_.emplace_back(Answering{{request.prompt, request.adapter, request.group}, std::move(request)}));
}

bool Generator::step() {
  drop_cancelled();
  return !answers_.empty() && run_pass();
}

bool Generator::advance(int passes) {
  while (passes > 0 && (step() || run_pass())) --passes;
  return passes == 0;
}

void Generator::finish() {
  while (advance(1)) {
  }
}

void Generator::drop_cancelled() {
  answers_.remove_if([&](Answering& answer) {
    if (!answer.request.cancelled || !*answer.request.cancelled) return false;
    scheduler_.remove(answer);
    return true;
  });
}

bool Generator::run_pass() {
  std::vector<Slice> slices = scheduler_.next_pass();
  std::vector<Batch> batches;
  for (const std::span<Slice> part : cut_into(passes_.micro_batches(), slices)) batches.push_back(batch_of(part));
  std::optional<std::vector<float>> logits = passes_.run(std::move(batches));
  if (!logits) return false;
  std::vector<Answering*> scored;
  for (const Slice& slice : slices) {
    if (slice.reaches_end()) scored.push_back(static_cast<Answering*>(slice.sequence));
  }
  if (!scored.empty()) extend(scored, *logits);
  return true;
}

void Generator::extend(std::span<Answering* const> answers, std::span<float> logits) {
  const size_t vocabulary = logits.size() / answers.size();
  std::vector<std::optional<Choice>> choices(answers.size());
  kernels::cpu::parallel_tasks(std::ssize(answers), [&](int /*thread*/, int64_t i) {
    const std::vector<int32_t>& tokens = answers[i]->tokens;
    const Request& request = answers[i]->request;
    choices[i] = sample(logits.subspan(i * vocabulary, vocabulary), request.sampling,
                        {tokens, std::ssize(request.prompt)}, request.seed.with(tokens.size()));
  });
  for (size_t i = 0; i < answers.size(); ++i) {
    Piece piece = next_piece(*answers[i], choices[i]);
    const bool ends = piece.finish != Finish::not_yet;
    answers[i]->request.on_piece(std::move(piece));
    if (!ends) continue;
    scheduler_.remove(*answers[i]);
    answers_.remove_if([&](const Answering& answer) { return &answer == answers[i]; });
  }
}

Piece Generator::next_piece(Answering& answer, const std::optional<Choice>& choice) {
  if (!choice) return {.finish = Finish::not_finite};
  Request& request = answer.request;
  const int32_t token = answer.tokens.emplace_back(choice->token.id);
  Piece piece{.choice = *choice, .reused_tokens = answer.reused_tokens.value_or(0)};
  if (std::ssize(answer.tokens) == request.most_tokens()) piece.finish = Finish::length;
  if (request.stop_ids.contains(token)) piece.finish = Finish::stop_token;
  if (!request.text) return piece;
  if (piece.finish != Finish::stop_token) piece.text = request.text->add(token);
  if (piece.finish != Finish::not_yet) piece.text += request.text->finish();
  if (request.text->stopped() && piece.finish != Finish::stop_token) piece.finish = Finish::stop_string;
  return piece;
}

}  // namespace braid::inference
