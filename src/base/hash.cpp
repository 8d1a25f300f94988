#include "base/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "base/files.h"

namespace braid {

Hash::Hash() : state_(XXH3_createState(), [](XXH3_state_s* state) { XXH3_freeState(state); }) {
  XXH3_64bits_reset(state_.get());
}

Hash& Hash::add(std::string_view bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

Hash& Hash::add(const File& file, int64_t offset, int64_t bytes) {
  std::string chunk;
  for (int64_t done = 0; done < bytes; done += std::ssize(chunk)) {
    chunk.resize(std::min<int64_t>(1 << 18, bytes - done));
    file.read_at(offset + done, chunk.data(), std::ssize(chunk));
    add(chunk);
  }
  return *this;
}

uint64_t Hash::value() const {
  return XXH3_64bits_digest(state_.get());
}

std::string Hash::hex() const {
  return fmt::format("{:016x}", value());
}

}  // namespace braid
