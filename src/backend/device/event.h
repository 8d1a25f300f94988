#pragma once

#include <memory>

#include <c10/core/Device.h>

namespace c10 {
struct Event;
}

namespace braid::ops {

// A point in the work queued on an accelerator's stream, like a CUDA event. A default-constructed event is already
// complete, and so is one on the CPU, where work is synchronous.
class Event {
 public:
  Event() = default;
  // Records the event on this thread's current stream.
  explicit Event(c10::Device device, bool timed = false);

  // Makes this thread's current stream wait for the event, without blocking the thread.
  void wait_on_device() const;
  void wait_on_host() const;
  // Waits for both events, which must have been created with `timed`.
  int64_t microseconds_until(const Event& later) const;

  explicit operator bool() const { return event_ != nullptr; }

 private:
  std::shared_ptr<c10::Event> event_;
};

}  // namespace braid::ops
