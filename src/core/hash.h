#pragma once

#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace braid {

// 64-bit XXH3 over everything added, for checksums and fingerprints.
class Hash {
 public:
  Hash();
  Hash& add(std::string_view bytes);
  std::string hex() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace braid
