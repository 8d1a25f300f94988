#pragma once

#include "base/json_fwd.h"
#include "data/readers/names.h"
#include "text/jinja/syntax.h"

namespace braid::data {

// A Jinja template over a row's columns. Each column is a variable, and `row` holds them all.
class ColumnTemplate {
 public:
  // `option` names the template in errors.
  ColumnTemplate(const std::string& source, std::string option);

  // The columns that it may read, normalised by fold_name.
  const KnownColumns& columns() const { return columns_; }
  // Throws if the template gives every row the same text.
  void require_a_column() const;
  // A blank cell is an empty string. Printing a column that the row does not have is an InputError.
  std::string render(const Json& row) const;

 private:
  std::string option_;
  text::jinja::Body body_;
  std::set<std::string> names_;  // as the template spells them
  KnownColumns columns_;
  bool is_constant_ = false;
};

}  // namespace braid::data
