#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>

// Everything here goes to standard error: standard output is for results.
namespace braid::log {

bool on_terminal();

// Drops all that this thread would print: every rank would say the same, so only the first speaks.
void silence_this_thread(bool silent = true);

void line(std::string_view text);

// A line that the next status replaces, and that other lines scroll above. Shown on a terminal only; empty removes it.
void status(std::string_view text);

template <typename... Args>
void note(fmt::format_string<Args...> format, Args&&... args) {
  line(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  line("warning: " + fmt::format(format, std::forward<Args>(args)...));
}

// What this process is doing, as in "saving step 100". Not printed, but named if the process fails or dies.
void enter_stage(std::string stage);
std::string stage();

std::string bar(double share, int width);
std::string bytes(double count);                            // 1.5 GiB
std::string counted(int64_t count, std::string_view noun);  // "1 row", "2 rows"
std::string duration(double seconds);                       // 3m05s

}  // namespace braid::log
