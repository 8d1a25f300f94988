#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace braid {

// A stateless, counter-based random number generator: each number is a function of a key and an index. A key is derived
// from the seed and from what the numbers apply to (a tensor's name, a step, a sample), so neither the parallel layout
// nor a resume can change them.
class RandomKey {
 public:
  // SplitMix64's constants.
  static constexpr uint64_t kStep = 0x9E3779B97F4A7C15;
  static constexpr uint64_t kFirstMultiplier = 0xBF58476D1CE4E5B9;
  static constexpr uint64_t kSecondMultiplier = 0x94D049BB133111EB;

  constexpr explicit RandomKey(uint64_t seed) : key_(mix(seed)) {}

  constexpr RandomKey with(uint64_t part) const { return RandomKey(bits(part)); }
  constexpr RandomKey with(std::string_view name) const {
    RandomKey key = *this;
    for (const char c : name) key = key.with(static_cast<unsigned char>(c));
    return key;
  }

  constexpr uint64_t bits(uint64_t index) const { return mix(key_ + (index + 1) * kStep); }

  // Returns a number in [0, 1).
  constexpr double uniform(uint64_t index) const { return static_cast<double>(bits(index) >> 11) * 0x1p-53; }

  // Returns a standard normal number. Being a template allows it to be constexpr, which lets a CUDA kernel call it.
  template <typename Real = double>
  constexpr Real normal(uint64_t index) const {
    const Real radius = std::sqrt(-2 * std::log(1 - uniform(2 * index)));
    return radius * std::cos(2 * std::numbers::pi * uniform(2 * index + 1));
  }

 private:
  static constexpr uint64_t mix(uint64_t z) {
    z = (z ^ (z >> 30)) * kFirstMultiplier;
    z = (z ^ (z >> 27)) * kSecondMultiplier;
    return z ^ (z >> 31);
  }

  uint64_t key_;
};

}  // namespace braid
