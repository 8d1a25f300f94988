#include "data/formats/column_template.h"

#include "data/formats/row_parts.h"
#include "text/jinja/error.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/json_value.h"
#include "text/jinja/parser.h"

namespace braid::data {
namespace {

namespace jinja = text::jinja;

void add_names(const jinja::Body& body, std::set<std::string>& names);

// Adds the variables, and the members of `row`, that the expression reads.
void add_names(const jinja::Expression& expression, std::set<std::string>& names) {
  using Type = jinja::Expression::Type;
  const std::vector<jinja::Expression>& operands = expression.operands;
  const bool is_of_row = !operands.empty() && operands[0].type == Type::variable && operands[0].text == "row";
  if (expression.type == Type::variable || (expression.type == Type::attribute && is_of_row))
    names.insert(expression.text);
  if (expression.type == Type::item && is_of_row && operands[1].type == Type::string) names.insert(operands[1].text);
  for (const jinja::Expression& operand : operands) add_names(operand, names);
  add_names(expression.body, names);
}

void add_names(const jinja::Body& body, std::set<std::string>& names) {
  for (const jinja::Statement& statement : body) {
    for (const jinja::Expression& operand : statement.operands) add_names(operand, names);
    for (const jinja::Body& inner : statement.bodies) add_names(inner, names);
  }
}

}  // namespace

ColumnTemplate::ColumnTemplate(const std::string& source, std::string option) : option_(std::move(option)) {
  try {
    body_ = jinja::parse(source);
  } catch (const jinja::Error& error) {
    throw InputError("{}, line {}: {}", option_, error.line, error.what());
  }
  add_names(body_, names_);
  is_constant_ = names_.empty();
  names_.erase("row");
  for (const std::string& name : names_) columns_.insert(fold_name(name));
}

void ColumnTemplate::require_a_column() const {
  if (is_constant_)
    throw InputError("{} reads no column. Write a column's name in double braces, as in {{{{ body }}}}", option_);
}

std::string ColumnTemplate::render(const Json& row) const {
  Json cells = Json::object();
  for (const auto& [column, value] : row.items()) {
    const Json cell = value.is_null() ? Json("") : value;
    cells[column] = cell;
    for (const std::string& name : names_) {
      if (!row.contains(name) && fold_name(name) == fold_name(column)) cells[name] = cell;
    }
  }
  try {
    const jinja::Value all = jinja::to_value(cells);
    jinja::Entries variables = all.entries();
    if (!cells.contains("row")) variables.emplace_back("row", all);
    return jinja::render(body_, variables, /*is_strict=*/true);
  } catch (const jinja::Error& error) {
    throw InputError("{}: {}; {}", option_, error.what(), list_fields(Field(row)));
  }
}

}  // namespace braid::data
