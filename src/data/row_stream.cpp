#include "data/row_stream.h"

#include <cmath>
#include <numeric>

#include <fmt/ranges.h>

#include "base/json.h"
#include "base/log.h"
#include "data/formats/message_table.h"
#include "data/formats/unread_columns.h"
#include "data/sample_view.h"

namespace braid::data {
namespace {

// Returns the line to report for an error. If each message had a row of its own, that is the faulty message's line.
int64_t line_at_fault(const Record& record, std::string_view cause) {
  constexpr std::string_view kMessage = "field messages[";
  if (record.message_lines.empty() || !cause.starts_with(kMessage)) return record.line;
  return record.message_lines.at(std::stoul(std::string(cause.substr(kMessage.size()))));
}

std::string abbreviated_list(const std::vector<std::string>& names) {
  constexpr size_t kMostFilesNamed = 20;
  const size_t named = std::min(names.size(), kMostFilesNamed);
  return fmt::format("{}{}", fmt::join(std::span(names).first(named), ", "),
                     named < names.size() ? fmt::format(" and {} more", names.size() - named) : "");
}

// Removes the held-out files from `inputs`. If that would leave none, the user means to train and evaluate on the same
// files, so all stay.
void leave_out(const FileSet& held_out, const ReadOptions& reading, Inputs& inputs) {
  std::vector<DataFile> files;
  std::vector<int> source_of_file;
  std::vector<std::string> shared;
  for (size_t index = 0; index < inputs.files.size(); ++index) {
    if (held_out.contains(inputs.files[index]) && !inputs.slices[inputs.source_of_file[index]]) {
      shared.push_back(inputs.files[index].name);
    } else {
      files.push_back(inputs.files[index]);
      source_of_file.push_back(inputs.source_of_file[index]);
    }
  }
  if (shared.empty()) return;
  if (files.empty()) {
    if (reading.for_evaluation)
      inputs.notes.emplace_back("These are the training files, so their loss does not measure generalisation");
    return;
  }
  inputs.files = std::move(files);
  inputs.source_of_file = std::move(source_of_file);
  inputs.notes.push_back(
      fmt::format("Left out, so that no file is both trained and evaluated: {}", abbreviated_list(shared)));
}

}  // namespace

ReadOptions eval_read_options(const ReadOptions& for_training, const Inputs& trained) {
  ReadOptions reading = for_training;
  reading.sources = for_training.held_out;
  reading.shares = {};
  reading.max_samples = 0;
  reading.for_evaluation = true;
  reading.held_out.clear();
  for (size_t index = 0; index < trained.files.size(); ++index) {
    if (!trained.slices[trained.source_of_file[index]]) reading.held_out.push_back(trained.files[index].source());
  }
  return reading;
}

void refuse_unused_columns(const ReadOptions& reading, const DataReport& report) {
  Columns(reading.columns, reading.for_rewards, reading.has_feedback).refuse_unused(report.used_columns);
}

Inputs::Inputs(const ReadOptions& reading) : sources(reading.sources) {
  FileSet held_out;
  bool used_config = false;
  bool has_text = false;
  const auto find = [&](const std::string& source, const FileSet& other_side) {
    SourceFiles found = find_files(source, reading.dataset_config, other_side);
    used_config = used_config || found.used_config;
    has_text = has_text || std::ranges::any_of(found.files, has_text_extension, &DataFile::name);
    return found;
  };
  // The evaluation folder may contain a training file that is named as a source of its own.
  FileSet named;
  for (const std::string& source : sources) named.add({source, source});
  // A slice says which rows are meant, so it neither holds out its files nor loses them.
  for (std::string source : reading.held_out) {
    const bool is_sliced = static_cast<bool>(RowSlice::take_from(source));
    for (const DataFile& file : find(source, named).files) {
      if (!is_sliced) held_out.add(file);
    }
  }
  for (int source = 0; source < std::ssize(sources); ++source) {
    std::string whole = sources[source];
    slices.push_back(RowSlice::take_from(whole));
    SourceFiles found = find(whole, held_out);
    std::ranges::move(found.files, std::back_inserter(files));
    source_of_file.resize(files.size(), source);
    if (found.passed_over.empty()) continue;
    notes.push_back(fmt::format("Passed over {} of {}: {}", log::counted(std::ssize(found.passed_over), "file"),
                                sources[source], abbreviated_list(found.passed_over)));
  }
  leave_out(held_out, reading, *this);
  if (reading.for_evaluation) return;
  if (!reading.dataset_config.empty() && !used_config)
    throw InputError("dataset_config has no effect, since no source is a data set with subsets");
  if (reading.text_unit != TextUnit::document && !has_text)
    throw InputError("text_unit has no effect, since no file's name ends as a text file's does, such as in .txt");
}

std::string Inputs::origin(int file, int64_t line) const {
  const DataFile& named = files[file];
  return fmt::format("{}{}{}:{}", named.name, named.sheet.empty() ? "" : kSplitMark, named.sheet, line);
}

Path Inputs::folder_of(int file) const {
  const Path& path = files[file].path;
  std::error_code counts_as_a_pipe;
  const bool is_file = std::filesystem::is_regular_file(path, counts_as_a_pipe) && !path.native().starts_with("/dev/");
  return is_file ? std::filesystem::absolute(path).parent_path() : std::filesystem::current_path();
}

RowStream::RowStream(const ReadOptions& reading, const Inputs& inputs)
    : reading_(reading),
      inputs_(inputs),
      columns_(reading.columns, reading.for_rewards, reading.has_feedback),
      seen_by_source_(inputs.sources.size()),
      rows_by_source_(inputs.sources.size()) {
  for (int source = 0; source < std::ssize(inputs.sources); ++source) ranges_.push_back(range_of(source));
}

// A slice in percent, or from the end, takes a first pass to count the source's rows.
std::pair<int64_t, int64_t> RowStream::range_of(int source) const {
  const RowSlice& slice = inputs_.slices[source];
  if (!slice.needs_row_count()) return slice.range(0);
  Inputs whole;
  whole.sources = {inputs_.sources[source]};
  whole.slices = {{}};
  for (size_t index = 0; index < inputs_.files.size(); ++index) {
    if (inputs_.source_of_file[index] != source) continue;
    const DataFile& file = whole.files.emplace_back(inputs_.files[index]);
    if (std::filesystem::exists(file.path) && !std::filesystem::is_regular_file(file.path))
      throw InputError("{}: this slice needs the number of rows, and a pipe can be read only once", whole.sources[0]);
  }
  whole.source_of_file.resize(whole.files.size());
  ReadOptions unlimited = reading_;
  unlimited.max_samples = 0;
  int64_t rows = 0;
  for (RowStream stream(unlimited, whole); stream.next();) ++rows;
  return slice.range(rows);
}

// Whether max_samples or the slice's end is reached. Each weighted source supplies its own share of max_samples.
bool RowStream::has_enough_of_source() const {
  const int source = inputs_.source_of_file[file_];
  if (seen_by_source_[source] >= ranges_[source].second) return true;
  if (reading_.max_samples == 0) return false;
  if (reading_.shares.empty()) return rows_ >= reading_.max_samples;
  return static_cast<double>(rows_by_source_[source]) >= reading_.shares[source] * reading_.max_samples - 1e-9;
}

std::optional<Record> RowStream::open_next_file() {
  ++file_;
  const DataFile& file = inputs_.files[file_];
  reader_ = open_records(file, columns_.known(), reading_.text_unit);
  if (has_enough_of_source()) return std::nullopt;
  std::optional<Record> first = reader_->next();
  const int source = inputs_.source_of_file[file_];
  const bool ends_source = file_ + 1 == std::ssize(inputs_.files) || inputs_.source_of_file[file_ + 1] != source;
  if (!first && ends_source && seen_by_source_[source] == 0)
    throw InputError("{}: is empty: it has no rows", inputs_.sources[source]);
  if (!first) return first;
  try {
    if (!is_message_row(columns_.row_of(*first, used_columns_))) return first;
  } catch (const InputError&) {
    return first;  // try_row reports the error, in row order
  }
  reader_ = gather_conversations(*std::move(first), *reader_, file.name, columns_, used_columns_);
  return reader_->next();
}

std::optional<Record> RowStream::next_of_any_file() {
  std::optional<Record> record = reader_ && !has_enough_of_source() ? reader_->next() : std::nullopt;
  while (!record && file_ + 1 < std::ssize(inputs_.files)) record = open_next_file();
  return record;
}

std::optional<FileRecord> RowStream::next() {
  while (std::optional<Record> record = next_of_any_file()) {
    const int source = inputs_.source_of_file[file_];
    ++seen_by_source_[source];
    if (seen_by_source_[source] <= ranges_[source].first) continue;
    ++rows_;
    ++rows_by_source_[source];
    return FileRecord{*std::move(record), file_};
  }
  reader_.reset();
  for (size_t source = 0; source < ranges_.size(); ++source) {
    const bool was_cut_short = reading_.max_samples > 0 && rows_ >= reading_.max_samples;
    if (rows_by_source_[source] == 0 && inputs_.slices[source] && !was_cut_short)
      throw InputError("{}: that slice has no rows", inputs_.sources[source]);
  }
  return std::nullopt;
}

void RowStream::try_row(const FileRecord& record, DataReport& report, const std::function<void(Json row)>& take) const {
  ++report.rows_read;
  try {
    take(record.message_lines.empty() ? columns_.row_of(record, report.used_columns) : record.parse());
  } catch (const InputError& error) {
    const BadRow bad{
        .file = record.file, .line = line_at_fault(record, error.what()), .cause = printable(error.what())};
    const bool can_be_skipped = reading_.skip_bad_rows && dynamic_cast<const LostContent*>(&error) == nullptr;
    // Every row of a table has all its columns, so a misspelt name in `columns` shows at once, and is the real cause.
    if (record.kind == Record::Kind::cells && inputs_.files.size() == 1 && bad.cause.ends_with("with --columns"))
      columns_.refuse_unused(report.used_columns);
    if (!can_be_skipped) throw InputError("{}: {}", inputs_.origin(bad.file, bad.line), bad.cause);
    report.add({.rows_skipped = 1, .bad_rows = {bad}});
  }
}

void RowStream::finish(DataReport& report) const {
  columns_.drop_combined(report.unread_columns);
  report.used_columns.insert(used_columns_.begin(), used_columns_.end());
  if (report.rows_skipped == report.rows_read) throw InputError("every row is bad:{}", report.list_bad_rows(inputs_));
}

}  // namespace braid::data
