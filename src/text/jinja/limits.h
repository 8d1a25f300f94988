#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// Templates come with downloaded models and are untrusted, so their time, memory and stack use are all bounded.
namespace braid::text::jinja {

constexpr size_t kMaxSourceBytes = 1 << 20;
constexpr size_t kMaxTextBytes = 64 << 20;  // of any string, and of the output
constexpr size_t kMaxItems = 1 << 20;       // of any list
constexpr int kMaxSyntaxDepth = 100;
constexpr int kMaxValueDepth = 256;
constexpr int kMaxEvaluationDepth = 1000;
constexpr int64_t kMaxSteps = 20'000'000;
constexpr size_t kBytesPerStep = 32;

// Limits this thread to kMaxSteps while the object lives. A step is one node evaluated, one item visited or created, or
// kBytesPerStep of text read or written. Unlike a time limit, a step limit rejects the same templates on every machine.
class Budget {
 public:
  Budget() { steps_left_ = kMaxSteps; }
  Budget(const Budget&) = delete;
  ~Budget() { steps_left_ = INT64_MAX; }

  static void spend(size_t steps) {
    steps_left_ -= static_cast<int64_t>(steps);
    if (steps_left_ < 0) refuse();
  }
  static void spend_bytes(size_t bytes) { spend(1 + bytes / kBytesPerStep); }

 private:
  [[noreturn]] static void refuse();

  static inline thread_local int64_t steps_left_ = INT64_MAX;
};

// Limits recursion depth, and restores the previous depth when it goes out of scope.
class Nesting {
 public:
  Nesting(int& depth, int limit) : depth_(depth), outer_(depth), limit_(limit) { deepen(); }
  Nesting(const Nesting&) = delete;
  ~Nesting() { depth_ = outer_; }

  void deepen() {
    ++depth_;
    if (depth_ > limit_) refuse();
  }

 private:
  [[noreturn]] void refuse() const;

  int& depth_;
  int outer_;
  int limit_;
};

void check_text_size(size_t bytes);
void check_item_count(size_t items);

// Appends within the limits. Use it for text that can outgrow its inputs, so that oversized text is rejected before it
// is allocated.
void append(std::string& text, std::string_view piece);

}  // namespace braid::text::jinja
