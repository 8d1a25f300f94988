#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "data/formats/column_template.h"
#include "data/readers/names.h"
#include "data/readers/record.h"

namespace braid::data {

// The options that say what a file's columns mean.
struct ColumnOptions {
  std::string renamings = "{}";  // the `columns` option
  std::string prompt_template{};
  std::string answer_template{};
  std::string placeholders = "{}";
};

// Renames and combines a file's columns, and decodes a table's cells, into the names and types that the row shapes
// expect.
class Columns {
 public:
  // With `for_rewards`, a column may get a name that only a reward knows. With `has_feedback`, `label` is one of
  // Braid's own names.
  Columns(const ColumnOptions& options, bool for_rewards, bool has_feedback);

  // Returns Braid's own column names, and those that the user's options read.
  KnownColumns known() const;

  // Parses the record and applies the renamings. Adds the option's keys that applied to `used`.
  Json row_of(const Record& record, std::set<std::string>& used) const;
  void refuse_unused(const std::set<std::string>& used) const;
  // Removes the columns that go into a JSON answer or a template. They may stay in a row, for a reward to read.
  void drop_combined(std::set<std::string>& names) const;

 private:
  struct Renaming {
    std::string key;
    std::string from;  // normalised by fold_name
    std::string to;    // empty to leave the column out
    // If a row has no column `from`, the mapping applies in the direction written, and column `key` gets this name.
    std::string name_for_rewards{};
  };

  void add_renaming(const std::string& key, const Json& value);
  void name_classes(Json& row) const;
  void fill_placeholders(Json& value, std::set<std::string>& used) const;
  std::string templated_prompt(Json row) const;
  // Returns the prompt and the answer that the options build from several columns.
  Json combined(const Json& row, std::set<std::string>& used) const;
  bool is_combined(const std::string& folded_name) const;
  Json renamed(Json row, std::set<std::string>& used) const;
  // A column that is dropped from the rows is dropped from their messages too.
  void leave_out_of_message(Json& message, std::set<std::string>& used) const;

  KnownColumns own_;
  bool for_rewards_;
  std::vector<Renaming> renamings_;
  std::vector<std::string> answer_columns_;  // the keys of a JSON answer
  std::vector<std::pair<std::string, std::string>> placeholders_;
  std::optional<ColumnTemplate> prompt_template_;
  std::optional<ColumnTemplate> answer_template_;
};

}  // namespace braid::data
