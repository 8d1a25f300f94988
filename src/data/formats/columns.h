#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "data/readers/names.h"
#include "data/readers/record.h"

namespace braid::data {

// Gives a file's columns the names and types that the shapes of rows know.
class Columns {
 public:
  Columns() = default;
  // The `columns` option. With `any_name`, a column may get a name that only a reward knows.
  Columns(const Json& renamings, bool any_name);

  // Braid's names, and the user's.
  KnownColumns known() const;

  // Adds to `used` the option's keys that applied.
  Json row_of(const Record& record, std::set<std::string>& used) const;
  void refuse_unused(const std::set<std::string>& used) const;

 private:
  struct Renaming {
    std::string key;
    std::string from;  // folded
    std::string to;    // empty to leave the column out
    // For a row with no column `from`: the pair is then read as it is written, and gives the column `key` this name.
    std::string name_for_rewards{};
  };

  Json renamed(Json row, std::set<std::string>& used) const;
  // A name that is left out of the rows is left out of their messages too.
  void leave_out_of_message(Json& message, std::set<std::string>& used) const;

  std::vector<Renaming> renamings_;
};

}  // namespace braid::data
