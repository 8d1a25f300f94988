#pragma once

#include <deque>
#include <map>
#include <set>

#include "base/specs/model_spec.h"
#include "inference/generate/sliding_pool.h"

namespace braid::inference {

struct Sequence {
  std::vector<int32_t> tokens;
  int adapter = 0;
  int64_t group = 0;
  bool scores_all_tokens = false;  // each token's logits are needed, so none can come from the prefix cache
  // The scheduler sets these:
  std::vector<int32_t> pages{};
  int64_t computed = 0;                    // tokens whose keys and values are in the pages, once the pass has run
  bool uses_prefix_cache = true;           // since it last started
  std::optional<int64_t> reused_tokens{};  // prompt tokens found in the prefix cache when it first started
  std::set<int64_t> resume_points{};       // the lengths at which other sequences are likely to continue from it
  SlidingPages sliding{};
  // In a recurrent model:
  int32_t state = -1;                               // the slot of the states after `computed` tokens
  std::optional<PrefixId> last_passing_snapshot{};  // its latest snapshot elsewhere, which the next one replaces
};

// The tokens of one sequence that one forward pass computes: a decode token, or a chunk of a prefill.
struct Slice {
  Sequence* sequence;
  int64_t first;
  int64_t count;
  int32_t state_from = -1;
  int32_t state_to = -1;

  bool reaches_end() const { return first + count == std::ssize(sequence->tokens); }
};

struct SchedulerStats {
  int64_t running = 0;
  int64_t waiting = 0;
  int64_t pages = 0;
  int64_t held_pages = 0;
  int64_t preemptions = 0;
  int64_t held_sliding_pages = 0;
};

// Decides what each forward pass computes, with continuous batching and chunked prefill. Every decoding sequence gets
// its next token, and prefills share what is left of a fixed token budget, so a long prompt delays nobody by much.
// Groups share the slots evenly, and a group's sequences start in order of arrival. When slots or pages run short, the
// newest sequence of the group that runs the most is preempted: it frees its pages and is recomputed later. The oldest
// sequence always makes progress.
//
// In a recurrent model, a cached prefix is of use only up to a snapshot of the states. Snapshots are taken at the ends
// of pages: at a prompt's last full one, where a prompt leaves a cached prefix that has none, and at the latest that a
// sequence has filled, from which it resumes after a preemption or in a chat's next turn.
//
// Likewise, where sliding layers have their own pages, a cached prefix is of use only up to a window that is all there.
class Scheduler {
 public:
  // A sequence of more than `longest_forked` tokens neither reads nor fills the prefix cache. See MixerSpec.
  // `state_slots` is 0 unless the model is recurrent, and otherwise at least twice `max_running`.
  Scheduler(int64_t pages, int64_t max_running, int64_t pass_tokens, int64_t longest_forked = kAnyLength,
            int64_t state_slots = 0, std::optional<SlidingPool> sliding = std::nullopt)
      : pool_(pages),
        sliding_(std::move(sliding)),
        max_running_(max_running),
        pass_tokens_(pass_tokens),
        longest_forked_(longest_forked) {
    if (state_slots > 0) states_.emplace(state_slots);
  }

  // For a model in which a view's tokens see each other both ways: no slice then ends inside a view, and none resumes
  // there. A pass must have room for the largest view, beside a token of every other sequence.
  void keep_views_whole() { keeps_views_whole_ = true; }

  // The sequence must keep its address until it is removed, and must fit in the pools on its own.
  void add(Sequence& sequence);
  void remove(Sequence& sequence);

  // Schedules one forward pass. A slice may read pages that an earlier one fills. Before the next call, each sequence
  // whose slice reaches its end must get a new token or be removed.
  std::vector<Slice> next_pass();

  SchedulerStats load() const {
    return {std::ssize(running_), waiting_, pool_.size(), pool_.held(), preemptions_, sliding_ ? sliding_->held() : 0};
  }

 private:
  struct Group {
    std::deque<Sequence*> waiting;
    int64_t running = 0;
    int64_t turn = 0;  // breaks ties between groups that run equally many sequences; the lowest goes first
  };

  Group& next_group();
  Sequence& next_to_preempt();
  void preempt(Sequence& sequence);
  bool can_fork(const Sequence& sequence) const { return std::ssize(sequence.tokens) <= longest_forked_; }
  void restart_outgrown_sequences();
  bool has_pages_for(std::span<Sequence* const> sequences, int64_t spare) const;
  void make_room_for_running();
  void make_room_for_next_group();
  bool has_room_for(Sequence& sequence);
  Sequence& admit_from(Group& group);
  int64_t reuse_cached_prefix(Sequence& sequence);
  int64_t resumable_pages(const Sequence& sequence, std::span<const PrefixId> prefixes) const;
  int64_t allowed_end(const Sequence& sequence, int64_t wanted) const {
    return keeps_views_whole_ ? before_divided_view(sequence.tokens, wanted) : wanted;
  }
  bool awaits_snapshot(Sequence& sequence);
  void allocate_missing_pages(Sequence& sequence);
  void release_pages(Sequence& sequence);
  Slice advance(Sequence& sequence, int64_t budget);
  void advance_state(Sequence& sequence, Slice& slice);
  void finish_last_pass();

  PagePool pool_;
  std::optional<SlidingPool> sliding_;
  int64_t max_running_;
  int64_t pass_tokens_;
  int64_t longest_forked_;
  bool keeps_views_whole_ = false;
  std::vector<Sequence*> running_;  // the oldest first
  std::optional<SlotPool> states_;
  // What the latest pass does to the states: the snapshots that it writes, and those that it reads or makes obsolete.
  std::set<PrefixId> unwritten_snapshots_;
  std::vector<int32_t> slots_being_read_;
  std::vector<PrefixId> replaced_snapshots_;
  std::map<int64_t, Group> groups_;
  int64_t waiting_ = 0;
  int64_t turns_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace braid::inference
