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

// What became of the rows that were read.
struct DataReport {
  static constexpr size_t kMostListed = 1000;

  int64_t rows_read = 0;
  int64_t rows_skipped = 0;
  std::vector<BadRow> bad_rows{};  // the first of those
  int64_t rows_truncated = 0;
  int64_t rows_without_labels = 0;  // dropped
  int64_t prompts_too_long = 0;     // likewise
  int64_t rows_too_long = 0;
  int64_t chats = 0;
  int64_t plain_prompts = 0;
  int64_t rendered_prompts = 0;  // plain text that is in a chat template's form already
  int64_t alpaca_prompts = 0;
  int64_t alpaca_inputs = 0;  // those of them that have an input
  int64_t identical_pairs = 0;
  int64_t pairs_same_once_cut = 0;  // dropped
  int64_t labels_cut = 0;           // by max_length, with those of the rows that it left out
  int64_t texts_split = 0;
  int64_t chunks = 0;  // of those texts
  int64_t chats_split = 0;
  int64_t chats_opened_by_answer = 0;
  int64_t chats_given_system = 0;
  int64_t chats_with_own_system = 0;      // counted only beside system_prompt
  std::set<int32_t> stop_ids{};           // the tokens that trained answers end with
  std::set<std::string> unusual_roles{};  // rendered by the template, but perhaps a misspelt "assistant"
  std::set<std::string> used_columns{};
  std::set<std::string> unread_columns{};  // with the keys of messages that the template does not read
  std::set<std::string> reward_columns{};  // not in the tokens, but a reward may read them

  // That of later rows.
  void add(const DataReport& more);

  std::string to_bytes() const;
  static DataReport from_bytes(std::string_view bytes);

  // For the user: a few lines with every count, and a line for each bad row, each after a line break.
  std::string summary(const Dataset& dataset) const;
  // As in "120 of the 800 tokens to train (15.0%)", or empty if max_length cut none.
  std::string share_cut(const Dataset& dataset) const;
  std::string list_bad_rows(const Inputs& inputs) const;
};

}  // namespace braid::data
