#include "data/readers/row_slice.h"

#include <cmath>
#include <limits>
#include <regex>

#include "data/readers/sources.h"

namespace braid::data {

RowSlice RowSlice::take_from(std::string& source) {
  const size_t split = without_split(source).size();
  const size_t bracket = source.find('[', split);
  if (bracket == std::string::npos) return {};
  static const std::regex kSlice(R"(\[ *(?:(-?\d{1,15})(%?))? *: *(?:(-?\d{1,15})(%?))? *\])");
  RowSlice slice;
  slice.text_ = source.substr(bracket, 100);
  std::smatch parts;
  if (!std::regex_match(slice.text_, parts, kSlice))
    throw InputError("{}: a slice is written as [:100], [10%:20%] or [-50:], with whole numbers", source);
  for (const auto& [bound, group] : {std::pair(&slice.begin_, 1), std::pair(&slice.end_, 3)}) {
    if (!parts[group].matched) continue;
    const Bound& read = bound->emplace(std::stoll(parts[group]), parts[group + 1].length() > 0);
    if (read.is_percent && std::abs(read.value) > 100) throw InputError("{}: a slice cannot reach past 100%", source);
  }
  source.resize(bracket == split + kSplitMark.size() ? split : bracket);
  return slice;
}

std::pair<int64_t, int64_t> RowSlice::range(int64_t rows) const {
  const auto row_at = [&](const Bound& bound) {
    // This rounds half to even, as the datasets library does.
    const int64_t row = bound.is_percent ? std::llrint(static_cast<double>(bound.value * rows) / 100) : bound.value;
    return row < 0 ? std::max<int64_t>(0, rows + row) : row;
  };
  return {begin_ ? row_at(*begin_) : 0, end_ ? row_at(*end_) : std::numeric_limits<int64_t>::max()};
}

}  // namespace braid::data
