#pragma once

#include "data/data_report.h"
#include "data/data_request.h"
#include "data/formats/row.h"

namespace braid::data {

// Splits running text into chunks of at most `max_length` tokens, which together train each of its labels once. A later
// chunk opens with `prefix`, such as a BOS, and then with the token before it, and neither is trained there.
std::vector<LabelledTokens> split_into_chunks(const LabelledTokens& text, std::span<const int32_t> prefix,
                                              int64_t max_length);

// Cuts the sequences of one row to max_length, and counts what that loses in the row's own report. A sequence that is
// left with no label goes, and takes the other side of a pair with it.
std::vector<LabelledTokens> cut_to_length(std::vector<LabelledTokens> sequences, const DataRequest& request,
                                          DataReport& report);

}  // namespace braid::data
