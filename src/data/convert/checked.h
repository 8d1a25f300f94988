#pragma once

#include <stdexcept>

#include <arrow/result.h>

namespace braid::data {

// Throws if an Arrow call failed. The caller adds the file's name to the message.
inline void checked(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename Value>
Value checked(arrow::Result<Value> result) {
  checked(result.status());
  return result.MoveValueUnsafe();
}

}  // namespace braid::data
