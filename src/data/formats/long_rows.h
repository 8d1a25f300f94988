#pragma once

#include "data/data_report.h"
#include "data/data_request.h"
#include "data/formats/row.h"

namespace braid::data {

// Splits running text into chunks of at most `max_length` tokens, which together train each of its labels once. A later
// chunk opens with `prefix`, such as a BOS, and then with the token before it, and neither is trained there.
std::vector<LabelledTokens> split_into_chunks(const LabelledTokens& text, std::span<const int32_t> prefix,
                                              int64_t max_length);

// Truncates the sequences of one row to max_length, and counts what is lost in that row's report. A sequence that is
// left with no label is dropped, along with the other side if it is half of a preference pair.
std::vector<LabelledTokens> cut_to_length(std::vector<LabelledTokens> sequences, const DataRequest& request,
                                          DataReport& report);

}  // namespace braid::data
