#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace braid::data {

// A range of a source's rows, written as the datasets library does: [:100], [10%:20%] or [-50:].
class RowSlice {
 public:
  RowSlice() = default;
  // Removes the slice from the end of a source, if it has one.
  static RowSlice take_from(std::string& source);

  explicit operator bool() const { return !text_.empty(); }
  const std::string& text() const { return text_; }
  bool needs_row_count() const { return is_relative(begin_) || is_relative(end_); }
  // Returns the first row, and one past the last. `rows` matters only if needs_row_count().
  std::pair<int64_t, int64_t> range(int64_t rows) const;

 private:
  struct Bound {
    int64_t value;
    bool is_percent;
  };

  static bool is_relative(const std::optional<Bound>& bound) {
    return bound && (bound->is_percent || bound->value < 0);
  }

  std::string text_;
  std::optional<Bound> begin_;
  std::optional<Bound> end_;
};

}  // namespace braid::data
