#pragma once

#include <memory>

#include <c10/core/Device.h>

namespace c10 {
struct Event;
}

namespace braid::ops {

// A point in the work that a thread has queued on an accelerator. On the CPU, where work is done as it is asked for,
// every point has been reached, as a default one has.
class Event {
 public:
  Event() = default;
  // After all that this thread has queued so far.
  explicit Event(c10::Device device, bool timed = false);

  // Holds back what this thread queues from now on, and not the thread.
  void wait_on_device() const;
  void wait_on_host() const;
  // Both are timed. It waits until they have been reached.
  int64_t microseconds_until(const Event& later) const;

  explicit operator bool() const { return event_ != nullptr; }

 private:
  std::shared_ptr<c10::Event> event_;
};

}  // namespace braid::ops
