#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "data/readers/names.h"
#include "data/readers/record.h"

namespace braid::data {

// Renames a file's columns, and decodes a table's cells, into the names and types that the row shapes expect.
class Columns {
 public:
  // `renamings` is the `columns` option. With `any_name`, a column may get a name that only a reward knows. With
  // `has_feedback`, `label` is one of Braid's own names.
  Columns(const Json& renamings, bool any_name, bool has_feedback);

  // Returns Braid's own column names, and those that the user renames.
  KnownColumns known() const;

  // Parses the record and applies the renamings. Adds the option's keys that applied to `used`.
  Json row_of(const Record& record, std::set<std::string>& used) const;
  void refuse_unused(const std::set<std::string>& used) const;

 private:
  struct Renaming {
    std::string key;
    std::string from;  // normalised by fold_name
    std::string to;    // empty to leave the column out
    // If a row has no column `from`, the mapping applies in the direction written, and column `key` gets this name.
    std::string name_for_rewards{};
  };

  Json renamed(Json row, std::set<std::string>& used) const;
  // A column that is dropped from the rows is dropped from their messages too.
  void leave_out_of_message(Json& message, std::set<std::string>& used) const;

  KnownColumns own_;
  std::vector<Renaming> renamings_;
};

}  // namespace braid::data
