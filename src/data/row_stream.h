#pragma once

#include <functional>
#include <optional>

#include "data/data_report.h"
#include "data/formats/columns.h"
#include "data/readers/row_slice.h"
#include "data/readers/sources.h"

namespace braid::data {

struct Inputs;

// Which rows to read, and how.
struct ReadOptions {
  std::vector<std::string> sources;
  std::vector<double> shares;  // each source's fraction of the mix; empty if they are not weighted
  int64_t max_samples = 0;     // 0 for all
  ColumnOptions columns{};
  bool for_rewards = false;
  bool has_own_reward = false;  // whether a user's function or program is a reward; it gets every column
  bool has_feedback = false;    // the rows are unpaired, so `label` is a column that is read
  bool skip_bad_rows = false;
  TextUnit text_unit = TextUnit::document;
  std::string dataset_config{};
  // Sources whose files are left out: eval_data when reading training data, and the reverse.
  std::vector<std::string> held_out{};
  bool for_evaluation = false;
};

// Returns how to read the eval_data of a run that trains on `trained`.
ReadOptions eval_read_options(const ReadOptions& for_training, const Inputs& trained);
void refuse_unused_columns(const ReadOptions& reading, const DataReport& report);

// The files that a list of sources resolves to.
struct Inputs {
  std::vector<std::string> sources;
  std::vector<RowSlice> slices;  // one for each source
  std::vector<DataFile> files;
  std::vector<int> source_of_file;
  std::vector<std::string> notes;  // messages for the user about the files that are not read

  Inputs() = default;
  explicit Inputs(const ReadOptions& reading);
  std::string origin(int file, int64_t line) const;
  // Returns what the paths in a file's rows are relative to: its folder, or for a pipe the working one.
  Path folder_of(int file) const;
};

struct FileRecord : Record {
  int file = 0;
};

// Iterates over the records of all the files in order, within their sources' slices and up to max_samples.
class RowStream {
 public:
  // Both arguments must outlive the stream.
  RowStream(const ReadOptions& reading, const Inputs& inputs);

  std::optional<FileRecord> next();

  // Parses the record and passes its row to `take`. An InputError is rethrown with the row's file and line, or under
  // skip_bad_rows is recorded in the report instead. Safe to call from any thread.
  void try_row(const FileRecord& record, DataReport& report, const std::function<void(Json row)>& take) const;

  // Completes the report after the last try_row. Throws if every row was bad.
  void finish(DataReport& report) const;

 private:
  bool has_enough_of_source() const;
  std::pair<int64_t, int64_t> range_of(int source) const;
  std::optional<Record> open_next_file();
  std::optional<Record> next_of_any_file();

  const ReadOptions& reading_;
  const Inputs& inputs_;
  Columns columns_;
  std::set<std::string> used_columns_;
  std::unique_ptr<RecordReader> reader_;
  int file_ = -1;
  std::vector<std::pair<int64_t, int64_t>> ranges_;  // of each source's slice
  std::vector<int64_t> seen_by_source_;              // this counts the rows outside the slice too
  std::vector<int64_t> rows_by_source_;
  int64_t rows_ = 0;
};

}  // namespace braid::data
