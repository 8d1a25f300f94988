#pragma once

#include <array>

namespace braid {

// An array indexed by an enum whose members count from 0.
template <typename Enum, size_t kCount, typename Value>
struct EnumArray {
  std::array<Value, kCount> values{};

  Value& operator[](Enum key) { return values[static_cast<int>(key)]; }
  const Value& operator[](Enum key) const { return values[static_cast<int>(key)]; }
};

}  // namespace braid
