#pragma once

#include <stdexcept>
#include <utility>

#include <fmt/format.h>

namespace braid {

// An error that the user can fix by changing a file or a setting. The program exits with status 2.
class InputError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// A failure despite valid input: a full disk, a lost connection, a diverged run. The program exits with status 1.
class RunError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit RunError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Another rank has died. That is only a consequence, so it is shown only if no rank reports a root cause.
class PeerLost : public RunError {
 public:
  using RunError::RunError;
};

// Thrown when work is abandoned because it was asked to stop. The work has changed nothing.
struct Interrupted : std::exception {};

enum ExitStatus : int { kDone = 0, kFailed = 1, kBadInput = 2, kStoppedAndSaved = 75 };

inline ExitStatus status_of(const std::exception& error) {
  return dynamic_cast<const InputError*>(&error) != nullptr ? kBadInput : kFailed;
}

// Returns a message's first line, which drops the backtrace that ends LibTorch's messages.
inline std::string first_line(std::string_view message) {
  return std::string(message.substr(0, message.find('\n')));
}

// Asserts an internal invariant. No input should be able to make it fail.
inline void expect(bool condition, const char* promise) {
  if (!condition) throw std::logic_error(fmt::format("internal error: expected that {}", promise));
}

}  // namespace braid
