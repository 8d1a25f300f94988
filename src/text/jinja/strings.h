#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The behaviour of Python's str, on UTF-8. A character is a code point.
namespace braid::text::jinja {

enum class Side { left, right, both };
enum class Case { lower, upper, title };

// These two read the first character of a non-empty text. Bytes that are not UTF-8 have a negative code point.
std::string_view first_character(std::string_view text);
int32_t code_point(std::string_view text);

std::string encode(int32_t code);
size_t count_characters(std::string_view text);
std::vector<std::string_view> characters(std::string_view text);

bool is_space(int32_t code);
bool is_printable(int32_t code);
bool is_letter(int32_t code);
bool is_digit(int32_t code);
bool is_word_character(int32_t code);  // \w
std::optional<Case> case_of(int32_t code);

// Returns a byte offset or npos. It takes linear time for any needle.
size_t find(std::string_view text, std::string_view needle, size_t from = 0);

// With no `set` or `separator`, these work on whitespace. A negative `limit` means no limit.
std::string_view strip(std::string_view text, Side side, std::optional<std::string_view> set = std::nullopt);
std::vector<std::string_view> split(std::string_view text, std::optional<std::string_view> separator, int64_t limit);
std::vector<std::string_view> split_lines(std::string_view text);
std::string replace(std::string_view text, std::string_view from, std::string_view to, int64_t limit);

// Changes the first character to one case, and all others to another.
std::string change_case(std::string_view text, Case first, Case rest);

std::string escape_html(std::string_view text);

}  // namespace braid::text::jinja
