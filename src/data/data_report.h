#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace braid::data {

class Dataset;
struct Inputs;

struct BadRow {
  int file = 0;
  int64_t line = 0;
  std::string cause;
};

// Statistics on what happened to the rows that were read.
struct DataReport {
  static constexpr size_t kMostListed = 1000;

  int64_t rows_read = 0;
  int64_t rows_skipped = 0;
  std::vector<BadRow> bad_rows{};  // the first kMostListed skipped rows
  int64_t rows_truncated = 0;
  int64_t rows_without_labels = 0;  // dropped
  int64_t prompts_too_long = 0;     // dropped
  int64_t rows_too_long = 0;
  int64_t images = 0;
  int64_t chats = 0;
  int64_t plain_prompts = 0;
  int64_t rendered_prompts = 0;  // plain text that a chat template has already rendered
  int64_t alpaca_prompts = 0;
  int64_t alpaca_inputs = 0;   // Alpaca prompts that have an input
  int64_t desirable_rows = 0;  // these two count the unpaired rows that are kept
  int64_t undesirable_rows = 0;
  int64_t identical_pairs = 0;
  int64_t pairs_same_once_cut = 0;  // dropped
  int64_t labels_cut = 0;           // labels lost to max_length, including those of dropped rows
  int64_t texts_split = 0;
  int64_t chunks = 0;  // made from the split texts
  int64_t chats_split = 0;
  int64_t chats_opened_by_answer = 0;
  int64_t chats_given_system = 0;
  int64_t chats_with_own_system = 0;       // counted only if system_prompt is set
  std::set<int32_t> stop_ids{};            // the tokens that trained answers end with
  std::set<std::string> unusual_roles{};   // rendered by the template, but perhaps a misspelt "assistant"
  std::set<std::string> used_columns{};    // keys of the `columns` option that applied to a row
  std::set<std::string> unread_columns{};  // includes message keys that the template does not read
  std::set<std::string> reward_columns{};  // not in the tokens, but a reward may read them
  std::set<std::string> image_files{};     // all that rows name, whether or not they could be read
  std::string image_stamp{};               // their sizes and times, when they were read

  // Merges in the report of later rows.
  void add(const DataReport& more);

  std::string to_bytes() const;
  static DataReport from_bytes(std::string_view bytes);

  // Returns text for the user: a few lines with every count, and then a line for each bad row.
  std::string summary(const Dataset& dataset) const;
  // Returns text such as "120 of the 800 tokens to train (15.0%)", or "" if max_length cut no labels.
  std::string describe_labels_cut(const Dataset& dataset) const;
  std::string list_bad_rows(const Inputs& inputs) const;
};

}  // namespace braid::data
