#include "backend/device/event.h"

#include <cmath>

#include <ATen/DeviceAccelerator.h>
#include <c10/core/Event.h>

namespace braid::ops {

Event::Event(c10::Device device, bool timed) {
  if (!at::accelerator::isAccelerator(device.type())) return;
  event_ = std::make_shared<c10::Event>(device.type(),
                                        timed ? c10::EventFlag::BACKEND_DEFAULT : c10::EventFlag::PYTORCH_DEFAULT);
  event_->record(at::accelerator::getCurrentStream(device.index()));
}

void Event::wait_on_device() const {
  if (event_) event_->block(at::accelerator::getCurrentStream(event_->device_index()));
}

void Event::wait_on_host() const {
  if (event_ && !event_->query()) event_->synchronize();
}

int64_t Event::microseconds_until(const Event& later) const {
  wait_on_host();
  later.wait_on_host();
  return std::llround(event_->elapsedTime(*later.event_) * 1000);
}

}  // namespace braid::ops
