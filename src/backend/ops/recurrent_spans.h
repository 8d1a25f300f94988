#pragma once

#include "backend/device/context.h"

namespace braid::ops {

using kernels::RecurrentSpan;

// A batch's spans, as the ops of recurrent layers take them.
struct RecurrentSpans {
  std::span<const RecurrentSpan> on_host;
  // A copy that a CUDA graph can read again at each replay. Without one, each op on a GPU uploads its own.
  Tensor on_device{};

  // Returns these spans with that copy.
  RecurrentSpans uploaded(Context& context) const {
    if (on_device.defined() || context.device().is_cpu()) return *this;
    return {on_host, context.upload_bytes(on_host)};
  }

  const RecurrentSpan* device_data() const {
    return on_device.defined() ? static_cast<const RecurrentSpan*>(on_device.data_ptr()) : on_host.data();
  }
};

}  // namespace braid::ops
