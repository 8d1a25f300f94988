#pragma once

#include <deque>
#include <map>

#include "inference/generate/page_pool.h"

namespace braid::inference {

struct Sequence {
  std::vector<int32_t> tokens;
  int adapter = 0;
  int64_t group = 0;
  // The scheduler's:
  std::vector<int32_t> pages{};
  int64_t computed = 0;                    // tokens whose keys and values are in the pages, once the pass has run
  std::optional<int64_t> reused_tokens{};  // those that were there at its first start
};

// Some of a sequence's tokens in one pass.
struct Slice {
  Sequence* sequence;
  int64_t first;
  int64_t count;

  bool reaches_end() const { return first + count == std::ssize(sequence->tokens); }
};

struct Load {
  int64_t running = 0;
  int64_t waiting = 0;
  int64_t pages = 0;
  int64_t held_pages = 0;
  int64_t preemptions = 0;
};

// Decides what each pass computes. Every running answer gets its next token, and prompts share what is left of a fixed
// budget, so a long one delays nobody by much. Groups share the slots evenly, and a group's sequences start in the
// order they came. With too few slots or pages, the youngest sequence of the group that runs the most is preempted: it
// gives its pages back and starts again later. The oldest sequence always goes on.
class Scheduler {
 public:
  Scheduler(int64_t pages, int64_t most_running, int64_t pass_tokens)
      : pool_(pages), most_running_(most_running), pass_tokens_(pass_tokens) {}

  // It must stay where it is until it is removed, and fit the pool on its own.
  void add(Sequence& sequence);
  void remove(Sequence& sequence);

  // A slice may read pages that an earlier one fills. Before the next call, each sequence that reaches its end must get
  // a token or be removed.
  std::vector<Slice> next_pass();

  Load load() const { return {std::ssize(running_), waiting_, pool_.size(), pool_.held(), preemptions_}; }

 private:
  struct Group {
    std::deque<Sequence*> waiting;
    int64_t running = 0;
    int64_t turn = 0;  // Of groups that run equally many sequences, the one with the lowest starts the next.
  };

  Group& next_in_line();
  Sequence& next_to_preempt();
  void preempt(Sequence& sequence);
  void make_room_for_running();
  void make_room_for_next_in_line();
  bool has_room_for(Sequence& sequence);
  Sequence& admit_from(Group& group);
  void take_known_pages(Sequence& sequence);
  void take_missing_pages(Sequence& sequence);
  void release_pages(Sequence& sequence);
  Slice advance(Sequence& sequence, int64_t budget);

  PagePool pool_;
  int64_t most_running_;
  int64_t pass_tokens_;
  std::vector<Sequence*> running_;  // the oldest first. Only the last can be in the middle of its prompt
  std::map<int64_t, Group> groups_;
  int64_t waiting_ = 0;
  int64_t turns_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace braid::inference
