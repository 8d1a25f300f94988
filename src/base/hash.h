#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace braid {

class File;

// 64-bit XXH3 over everything added, for checksums and fingerprints.
class Hash {
 public:
  Hash();
  Hash& add(std::string_view bytes);
  template <typename Number>
  Hash& add_numbers(std::span<const Number> numbers) {
    return add({reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()});
  }
  Hash& add(const File& file, int64_t offset, int64_t bytes);
  uint64_t value() const;
  std::string hex() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace braid
