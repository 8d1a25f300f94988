#include "inference/generate/scheduler.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "base/arithmetic.h"

namespace braid::inference {
namespace {

int64_t missing_pages(const Sequence& sequence) {
  return ceil_div(std::ssize(sequence.tokens), kPageTokens) - std::ssize(sequence.pages);
}

}  // namespace

void Scheduler::add(Sequence& sequence) {
  ++turns_;
  Group& group = groups_.try_emplace(sequence.group, Group{.turn = turns_}).first->second;
  group.waiting.push_back(&sequence);
  ++waiting_;
}

void Scheduler::remove(Sequence& sequence) {
  Group& group = groups_.at(sequence.group);
  const bool was_running = std::erase(running_, &sequence) > 0;
  if (was_running) {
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
  finish_last_pass();
  restart_outgrown_sequences();
  make_room_for_running();
  make_room_for_next_group();
  std::vector<Slice> slices;
  int64_t budget = pass_tokens_;
  // Memory is planned for a row of logits for each sequence that may run.
  int64_t spare_logits = std::max<int64_t>(max_running_ / 4, max_running_ - std::ssize(running_) - waiting_);
  const auto schedule = [&](Sequence& sequence) {
    slices.push_back(advance(sequence, sequence.scores_all_tokens ? std::min(budget, 1 + spare_logits) : budget));
    budget -= slices.back().count;
    if (sequence.scores_all_tokens) spare_logits -= slices.back().count - 1;
    if (slices.back().count > 0) return;
    // Its next view does not fit, and later prompts must not overtake it.
    slices.pop_back();
    budget = 0;
  };
  std::vector<Sequence*> decoding_first = running_;
  std::ranges::stable_partition(decoding_first,
                                [](const Sequence* one) { return one->computed + 1 == std::ssize(one->tokens); });
  for (size_t i = 0; i < decoding_first.size() && budget > 0; ++i) schedule(*decoding_first[i]);
  while (waiting_ > 0 && budget > 0) {
    Group& group = next_group();
    if (awaits_snapshot(*group.waiting.front()) || !has_room_for(*group.waiting.front())) break;
    Sequence& admitted = admit_from(group);
    schedule(admitted);
  }
  return slices;
}

// Returns the group whose sequence starts next. Some group must have a waiting sequence.
Scheduler::Group& Scheduler::next_group() {
  const auto priority = [](const auto& entry) {
    const Group& group = entry.second;
    return std::tuple(group.waiting.empty(), group.running, group.turn);
  };
  return std::ranges::min_element(groups_, {}, priority)->second;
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
  --group.running;
  // A group that has lost its last slot goes before those that have not started yet.
  if (group.running == 0) group.turn = -preemptions_;
}

// The cached tokens of a sequence that has grown too long to fork were computed for a short one.
void Scheduler::restart_outgrown_sequences() {
  for (Sequence* sequence : std::vector(running_.rbegin(), running_.rend())) {
    if (sequence->uses_prefix_cache && !can_fork(*sequence)) preempt(*sequence);
  }
}

// Whether each pool has the pages that the sequences lack, and `spare` more.
bool Scheduler::has_pages_for(std::span<Sequence* const> sequences, int64_t spare) const {
  int64_t pages = spare;
  int64_t sliding_pages = spare;
  for (const Sequence* sequence : sequences) {
    pages += missing_pages(*sequence);
    if (sliding_) sliding_pages += sliding_->missing(sequence->sliding, std::ssize(sequence->tokens));
  }
  return pages <= pool_.available() && (!sliding_ || sliding_pages <= sliding_->available());
}

void Scheduler::make_room_for_running() {
  while (!has_pages_for(running_, 0)) preempt(next_to_preempt());
  for (Sequence* sequence : running_) allocate_missing_pages(*sequence);
}

// A group is preempted for another only while it runs at least two sequences more, so that two groups never pass one
// slot back and forth.
void Scheduler::make_room_for_next_group() {
  if (waiting_ == 0) return;
  const Group& group = next_group();
  while (!running_.empty()) {
    Sequence& other = next_to_preempt();
    if (groups_.at(other.group).running < group.running + 2 || has_room_for(*group.waiting.front())) return;
    preempt(other);
  }
}

bool Scheduler::has_room_for(Sequence& sequence) {
  if (std::ssize(running_) >= max_running_) return false;
  reuse_cached_prefix(sequence);
  // Leave a spare page for each running sequence, or this one would soon be preempted.
  const bool fits = has_pages_for(std::array{&sequence}, std::ssize(running_));
  release_pages(sequence);
  return fits;
}

Sequence& Scheduler::admit_from(Group& group) {
  Sequence& sequence = *group.waiting.front();
  running_.push_back(&sequence);
  group.waiting.pop_front();
  --waiting_;
  ++group.running;
  const int64_t cached_tokens = reuse_cached_prefix(sequence);
  sequence.computed = std::ssize(sequence.pages) * kPageTokens;
  if (states_ && !sequence.pages.empty()) sequence.state = states_->acquire(pool_.prefix_of(sequence.pages.back()));
  if (sequence.uses_prefix_cache)
    sequence.resume_points = {cached_tokens, (std::ssize(sequence.tokens) - 1) / kPageTokens * kPageTokens};
  if (!sequence.reused_tokens) sequence.reused_tokens = sequence.computed;
  allocate_missing_pages(sequence);
  return sequence;
}

// Gives the sequence the cached pages that it can continue from. Returns how many of its tokens are in cached pages,
// which may be more if the states or the sliding window after them are gone.
int64_t Scheduler::reuse_cached_prefix(Sequence& sequence) {
  sequence.uses_prefix_cache = can_fork(sequence);
  if (!sequence.uses_prefix_cache || sequence.scores_all_tokens) return 0;
  // The last token is always computed, since its logits are needed.
  std::vector<int32_t>& pages = sequence.pages;
  pages = pool_.acquire_cached_prefix(sequence.adapter, std::span(sequence.tokens).first(sequence.tokens.size() - 1));
  std::vector<PrefixId> prefixes(pages.size());
  std::ranges::transform(pages, prefixes.begin(), [&](int32_t page) { return pool_.prefix_of(page); });
  const int64_t resumable = resumable_pages(sequence, prefixes);
  pool_.release(std::span(pages).subspan(resumable));
  pages.resize(resumable);
  if (sliding_) sequence.sliding = sliding_->acquire(std::span(prefixes).first(resumable));
  return std::ssize(prefixes) * kPageTokens;
}

// Returns the most of a sequence's cached pages after which every kind of layer can continue.
int64_t Scheduler::resumable_pages(const Sequence& sequence, std::span<const PrefixId> prefixes) const {
  int64_t resumable = 0;
  int64_t unbroken_from = 0;  // the sliding layers have all the pages so far from this one on
  for (int64_t count = 1; count <= std::ssize(prefixes); ++count) {
    const PrefixId prefix = prefixes[count - 1];
    if (sliding_ && !sliding_->has(prefix)) unbroken_from = count;
    const bool has_window = !sliding_ || unbroken_from <= sliding_->first_needed_after(count);
    const bool has_states = !states_ || states_->has(prefix);
    if (has_window && has_states && allowed_end(sequence, count * kPageTokens) == count * kPageTokens)
      resumable = count;
  }
  return resumable;
}

// Whether the sequence would continue from a snapshot that this very pass writes. It then waits for the next.
bool Scheduler::awaits_snapshot(Sequence& sequence) {
  if (unwritten_snapshots_.empty()) return false;
  reuse_cached_prefix(sequence);
  const bool awaits = !sequence.pages.empty() && unwritten_snapshots_.contains(pool_.prefix_of(sequence.pages.back()));
  release_pages(sequence);
  return awaits;
}

void Scheduler::allocate_missing_pages(Sequence& sequence) {
  while (missing_pages(sequence) > 0) sequence.pages.push_back(pool_.allocate());
  if (sliding_) sliding_->allocate_missing(sequence.sliding, std::ssize(sequence.tokens));
}

void Scheduler::release_pages(Sequence& sequence) {
  pool_.release(sequence.pages);
  sequence.pages.clear();
  if (sliding_) sliding_->release(sequence.sliding);
  if (sequence.state >= 0) states_->release(sequence.state);
  sequence.state = -1;
}

Slice Scheduler::advance(Sequence& sequence, int64_t budget) {
  const auto next_point = sequence.resume_points.upper_bound(sequence.computed);
  const bool stops_for_snapshot = states_ && next_point != sequence.resume_points.end();
  const int64_t end = stops_for_snapshot ? *next_point : std::ssize(sequence.tokens);
  const int64_t count = allowed_end(sequence, std::min(end, sequence.computed + budget)) - sequence.computed;
  Slice slice{.sequence = &sequence, .first = sequence.computed, .count = count};
  sequence.computed += slice.count;
  // Cache the full pages before the pass has run, so that prompts that arrive together share their prefix.
  const int64_t full_pages = sequence.uses_prefix_cache ? sequence.computed / kPageTokens : 0;
  for (int64_t full = slice.first / kPageTokens + 1; full <= full_pages; ++full) {
    pool_.cache_full_page(sequence.adapter, std::span(sequence.pages).first(full), sequence.tokens);
    if (sliding_) sliding_->cache_full_page(sequence.sliding, full - 1, pool_.prefix_of(sequence.pages[full - 1]));
  }
  if (states_) advance_state(sequence, slice);
  return slice;
}

// A sequence updates its states in place, unless they are a snapshot. So taking one costs no copy.
void Scheduler::advance_state(Sequence& sequence, Slice& slice) {
  slice.state_from = sequence.state;
  if (sequence.state < 0 || states_->is_snapshot(sequence.state)) {
    if (sequence.state >= 0) slots_being_read_.push_back(sequence.state);
    sequence.state = states_->allocate();
  }
  slice.state_to = sequence.state;
  if (!sequence.uses_prefix_cache || sequence.computed % kPageTokens != 0) return;
  const PrefixId prefix = pool_.prefix_of(sequence.pages[sequence.computed / kPageTokens - 1]);
  if (states_->has(prefix)) return;
  states_->keep(sequence.state, prefix);
  unwritten_snapshots_.insert(prefix);
  if (sequence.resume_points.contains(sequence.computed)) return;
  if (sequence.last_passing_snapshot) replaced_snapshots_.push_back(*sequence.last_passing_snapshot);
  sequence.last_passing_snapshot = prefix;
}

void Scheduler::finish_last_pass() {
  unwritten_snapshots_.clear();
  for (const int32_t slot : std::exchange(slots_being_read_, {})) states_->release(slot);
  for (const PrefixId prefix : std::exchange(replaced_snapshots_, {})) states_->forget(prefix);
  if (!sliding_) return;
  for (Sequence* sequence : running_)
    sliding_->slide_to(sequence->sliding, sequence->computed, sequence->resume_points);
}

}  // namespace braid::inference
