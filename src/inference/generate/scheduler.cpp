#include "inference/generate/scheduler.h"

#include <algorithm>
#include <tuple>

#include "base/arithmetic.h"

namespace braid::inference {
namespace {

int64_t missing_pages(const Sequence& sequence) {
  return ceil_div(std::ssize(sequence.tokens), kPageTokens) - std::ssize(sequence.pages);
}

}  // namespace

void Scheduler::add(Sequence& sequence) {
  groups_.try_emplace(sequence.group, Group{.turn = ++turns_}).first->second.waiting.push_back(&sequence);
  ++waiting_;
}

void Scheduler::remove(Sequence& sequence) {
  Group& group = groups_.at(sequence.group);
  if (std::erase(running_, &sequence) > 0) {
    --group.running;
    group.turn = ++turns_;
  } else {
    std::erase(group.waiting, &sequence);
    --waiting_;
  }
  if (group.running == 0 && group.waiting.empty()) groups_.erase(sequence.group);
  release_pages(sequence);
}

std::vector<Slice> Scheduler::next_pass() {
  make_room_for_running();
  make_room_for_next_in_line();
  std::vector<Slice> slices;
  int64_t budget = pass_tokens_;
  const auto run = [&](Sequence& sequence) { budget -= slices.emplace_back(advance(sequence, budget)).count; };
  for (size_t i = 0; i < running_.size() && budget > 0; ++i) run(*running_[i]);
  while (waiting_ > 0 && budget > 0) {
    Group& group = next_in_line();
    if (!has_room_for(*group.waiting.front())) break;
    run(admit_from(group));
  }
  return slices;
}

// Some group must have a waiting sequence.
Scheduler::Group& Scheduler::next_in_line() {
  const auto place = [](const auto& entry) {
    const Group& group = entry.second;
    return std::tuple(group.waiting.empty(), group.running, group.turn);
  };
  return std::ranges::min_element(groups_, {}, place)->second;
}

Sequence& Scheduler::next_to_preempt() {
  const auto share = [&](const Sequence* sequence) { return groups_.at(sequence->group).running; };
  return **std::ranges::max_element(running_.rbegin(), running_.rend(), {}, share);
}

void Scheduler::preempt(Sequence& sequence) {
  std::erase(running_, &sequence);
  release_pages(sequence);
  Group& group = groups_.at(sequence.group);
  group.waiting.push_front(&sequence);
  ++waiting_;
  ++preemptions_;
  // A group that has lost its last slot goes before those that have not started yet.
  if (--group.running == 0) group.turn = -preemptions_;
}

void Scheduler::make_room_for_running() {
  const auto pages_needed = [&] {
    int64_t pages = 0;
    for (const Sequence* sequence : running_) pages += missing_pages(*sequence);
    return pages;
  };
  while (pages_needed() > pool_.available()) preempt(next_to_preempt());
  for (Sequence* sequence : running_) take_missing_pages(*sequence);
}

// A group gives way only while it runs at least two sequences more, so two groups never trade one slot back and forth.
void Scheduler::make_room_for_next_in_line() {
  if (waiting_ == 0) return;
  const Group& group = next_in_line();
  while (!running_.empty()) {
    Sequence& other = next_to_preempt();
    if (groups_.at(other.group).running < group.running + 2 || has_room_for(*group.waiting.front())) return;
    preempt(other);
  }
}

bool Scheduler::has_room_for(Sequence& sequence) {
  if (std::ssize(running_) >= most_running_) return false;
  take_known_pages(sequence);
  // With no page to spare for each of the others, it would soon have to give way.
  const bool fits = missing_pages(sequence) + std::ssize(running_) <= pool_.available();
  release_pages(sequence);
  return fits;
}

Sequence& Scheduler::admit_from(Group& group) {
  Sequence& sequence = *running_.emplace_back(group.waiting.front());
  group.waiting.pop_front();
  --waiting_;
  ++group.running;
  take_known_pages(sequence);
  sequence.computed = std::ssize(sequence.pages) * kPageTokens;
  if (!sequence.reused_tokens) sequence.reused_tokens = sequence.computed;
  take_missing_pages(sequence);
  return sequence;
}

void Scheduler::take_known_pages(Sequence& sequence) {
  // The last token must run, for its logits.
  sequence.pages = pool_.take_known(sequence.adapter, std::span(sequence.tokens).first(sequence.tokens.size() - 1));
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

}  // namespace braid::inference
