#pragma once

#include <functional>
#include <optional>

#include "config/options.h"
#include "data/data_report.h"
#include "data/formats/columns.h"
#include "data/readers/sources.h"

namespace braid::data {

struct Inputs;

// Which rows to read, and how.
struct Reading {
  std::vector<std::string> sources;
  std::vector<double> shares;  // of each source in the mix; empty if they are not weighted
  int64_t max_samples = 0;     // 0 for all
  std::string columns = "{}";
  bool for_rewards = false;
  bool has_own_reward = false;  // a function or a program, which gets every column
  bool skip_bad_rows = false;
  TextUnit text_unit = TextUnit::document;
  std::string dataset_config{};
  // The sources of the run's other side, whose files are left out: eval_data for training, and the reverse.
  std::vector<std::string> held_out{};
  bool for_evaluation = false;
};

Reading reading_of(const config::Options& options);
// For the eval_data of a run that trains on `trained`.
Reading evaluation_reading(const config::Options& options, const Inputs& trained);
void refuse_unused_columns(const Reading& reading, const DataReport& report);

// Every file of some sources.
struct Inputs {
  std::vector<std::string> sources;
  std::vector<DataFile> files;
  std::vector<int> source_of_file;
  std::vector<std::string> notes;  // for the user, on the files that are not read

  Inputs() = default;
  explicit Inputs(const Reading& reading);
  std::string origin(int file, int64_t line) const { return fmt::format("{}:{}", files[file].name, line); }
};

struct FileRecord : Record {
  int file = 0;
};

// The records of all the files in their order, up to max_samples.
class RowStream {
 public:
  // Both must outlive this.
  RowStream(const Reading& reading, const Inputs& inputs);

  std::optional<FileRecord> next();

  // Hands the record's row to `take`. An InputError gets the row's place, and under skip_bad_rows goes to the report
  // instead. Safe to call from any thread.
  void try_row(const FileRecord& record, DataReport& report, const std::function<void(Json row)>& take) const;

  // Once all rows have been tried.
  void finish(DataReport& report) const;

 private:
  bool has_enough() const;
  std::optional<Record> open_next_file();

  const Reading& reading_;
  const Inputs& inputs_;
  Columns columns_;
  std::set<std::string> used_columns_;
  std::unique_ptr<RecordReader> reader_;
  int file_ = -1;
  std::vector<int64_t> rows_by_source_;
  int64_t rows_ = 0;
};

}  // namespace braid::data
