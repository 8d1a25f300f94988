#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>

// Everything here goes to standard error: standard output is for results.
namespace braid::log {

bool on_terminal();

// Discards this thread's log output. All ranks would log the same lines, so only the first rank prints them.
void silence_this_thread(bool silent = true);

void line(std::string_view text);

// Shows a status line, which the next status replaces and other lines scroll above. It appears only on a terminal, and
// empty text removes it.
void status(std::string_view text);

template <typename... Args>
void note(fmt::format_string<Args...> format, Args&&... args) {
  line(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  line("warning: " + fmt::format(format, std::forward<Args>(args)...));
}

// Records what this process is doing, such as "saving step 100". It is printed only if the process fails or dies.
void enter_stage(std::string stage);
std::string stage();

std::string bar(double share, int width);
std::string bytes(double count);                            // 1.5 GiB
std::string counted(int64_t count, std::string_view noun);  // "1 row", "2 rows"
std::string duration(double seconds);                       // 3m05s

}  // namespace braid::log
