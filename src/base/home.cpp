#include "base/home.h"

#include <atomic>

#include <fcntl.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/log.h"

namespace braid {

Path braid_home() {
  if (!variable("BRAID_HOME").empty()) return variable("BRAID_HOME");
  return (variable("XDG_CACHE_HOME").empty() ? variable("HOME") + "/.cache" : variable("XDG_CACHE_HOME")) + "/braid";
}

std::optional<Path> token_folder() {
  static const std::optional<Path> kFolder = []() -> std::optional<Path> {
    Path folder = braid_home() / "tokens";
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    try {
      // Some clusters' file systems have no locks.
      File::nameless_in(folder).lock_shared();
      return folder;
    } catch (const RunError& error) {
      log::warn("{}. The tokenized data stays in memory. BRAID_HOME names another place", error.what());
      return std::nullopt;
    }
  }();
  return kFolder;
}

File scratch_file() {
  return token_folder() ? File::nameless_in(*token_folder()) : File::in_memory();
}

void append_to_scratch(File& file, std::string_view bytes) {
  const int64_t size = file.size();
  try {
    file.write(bytes);
  } catch (const RunError& error) {
    File in_memory = File::in_memory();
    File written(fmt::format("/proc/self/fd/{}", file.descriptor()), File::Mode::read);
    const int64_t kept = written.size();
    for (std::string chunk = written.read_up_to(1 << 20); !chunk.empty(); chunk = written.read_up_to(1 << 20))
      in_memory.write(chunk);
    in_memory.write(bytes.substr(kept - size));
    if (dup3(in_memory.descriptor(), file.descriptor(), O_CLOEXEC) < 0) throw;
    static std::atomic<bool> has_warned = false;
    if (!has_warned.exchange(true))
      log::warn("{}. The tokenized data stays in memory. BRAID_HOME names another place", error.what());
  }
}

}  // namespace braid
