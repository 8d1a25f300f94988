#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace braid {

// Random numbers with no state: each is a function of a key and an index. A key is derived from the seed and from
// what the numbers act on (a tensor's name, a step, a sample), so neither the layout nor a resume can change them.
class RandomKey {
 public:
  constexpr explicit RandomKey(uint64_t seed) : key_(mix(seed)) {}

  constexpr RandomKey with(uint64_t part) const { return RandomKey(bits(part)); }
  constexpr RandomKey with(std::string_view name) const {
    RandomKey key = *this;
    for (const char c : name) key = key.with(static_cast<unsigned char>(c));
    return key;
  }

  constexpr uint64_t bits(uint64_t index) const { return mix(key_ + (index + 1) * 0x9E3779B97F4A7C15); }

  // In [0, 1).
  constexpr double uniform(uint64_t index) const { return static_cast<double>(bits(index) >> 11) * 0x1p-53; }

  double normal(uint64_t index) const {
    const double radius = std::sqrt(-2 * std::log(1 - uniform(2 * index)));
    return radius * std::cos(2 * std::numbers::pi * uniform(2 * index + 1));
  }

 private:
  // SplitMix64's finaliser.
  static constexpr uint64_t mix(uint64_t z) {
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }

  uint64_t key_;
};

}  // namespace braid
