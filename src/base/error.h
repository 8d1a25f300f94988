#pragma once

#include <stdexcept>
#include <utility>

#include <fmt/format.h>

namespace braid {

// The user can fix it by changing a file or a setting. The program exits with status 2.
class InputError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The input was sound and the work failed: a full disk, a lost connection, a diverged run. Status 1.
class RunError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit RunError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Another rank has gone. That is a consequence, so it is shown only if no rank reports a cause.
class PeerLost : public RunError {
 public:
  using RunError::RunError;
};

enum ExitStatus : int { kDone = 0, kFailed = 1, kBadInput = 2, kStoppedAndSaved = 75 };

inline ExitStatus status_of(const std::exception& error) {
  return dynamic_cast<const InputError*>(&error) != nullptr ? kBadInput : kFailed;
}

// LibTorch's messages end in a backtrace.
inline std::string first_line(std::string_view message) {
  return std::string(message.substr(0, message.find('\n')));
}

// A broken promise between two parts of Braid, which no input should reach.
inline void expect(bool condition, const char* promise) {
  if (!condition) throw std::logic_error(fmt::format("internal error: expected that {}", promise));
}

}  // namespace braid
