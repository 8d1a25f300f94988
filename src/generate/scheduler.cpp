#include "generate/scheduler.h"

#include <algorithm>

#include "core/arithmetic.h"

namespace braid {
namespace {

int64_t missing_pages(const Sequence& sequence) {
  return ceil_div(std::ssize(sequence.tokens), kPageTokens) - std::ssize(sequence.pages);
}

}  // namespace

void Scheduler::remove(Sequence& sequence) {
  if (std::erase(running_, &sequence) == 0) std::erase(waiting_, &sequence);
  release_pages(sequence);
}

std::vector<Slice> Scheduler::next_pass() {
  std::vector<Slice> slices;
  int64_t budget = pass_tokens_;
  const auto run = [&](Sequence& sequence) { budget -= slices.emplace_back(advance(sequence, budget)).count; };
  for (size_t i = 0; i < running_.size() && budget > 0 && make_room_for(*running_[i]); ++i) run(*running_[i]);
  while (!waiting_.empty() && budget > 0 && std::ssize(running_) < most_running_ && admit(*waiting_.front())) {
    run(*running_.emplace_back(waiting_.front()));
    waiting_.pop_front();
  }
  return slices;
}

// False if it had to give way itself.
bool Scheduler::make_room_for(Sequence& sequence) {
  while (missing_pages(sequence) > pool_.available()) {
    Sequence& youngest = *running_.back();
    running_.pop_back();
    release_pages(youngest);
    waiting_.push_front(&youngest);
    ++preemptions_;
    if (&youngest == &sequence) return false;
  }
  take_missing_pages(sequence);
  return true;
}

bool Scheduler::admit(Sequence& sequence) {
  // The last token must run, for its logits.
  sequence.pages = pool_.take_known(sequence.adapter, std::span(sequence.tokens).first(sequence.tokens.size() - 1));
  // With no page to spare for each of the others, it would soon have to give way.
  if (missing_pages(sequence) + std::ssize(running_) > pool_.available()) {
    release_pages(sequence);
    return false;
  }
  sequence.computed = std::ssize(sequence.pages) * kPageTokens;
  if (!sequence.reused_tokens) sequence.reused_tokens = sequence.computed;
  take_missing_pages(sequence);
  return true;
}

void Scheduler::take_missing_pages(Sequence& sequence) {
  while (missing_pages(sequence) > 0) sequence.pages.push_back(pool_.take());
}

void Scheduler::release_pages(Sequence& sequence) {
  pool_.release(sequence.pages);
  sequence.pages.clear();
}

Slice Scheduler::advance(Sequence& sequence, int64_t budget) {
  const Slice slice{&sequence, sequence.computed, std::min(budget, std::ssize(sequence.tokens) - sequence.computed)};
  sequence.computed += slice.count;
  // Already now, so that prompts which arrive together share their start.
  for (int64_t full = slice.first / kPageTokens + 1; full <= sequence.computed / kPageTokens; ++full)
    pool_.publish(sequence.adapter, std::span(sequence.pages).first(full), sequence.tokens);
  return slice;
}

}  // namespace braid
