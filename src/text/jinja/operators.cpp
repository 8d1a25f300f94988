#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "text/jinja/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace braid::text::jinja {
namespace {

[[noreturn]] void refuse_operands(std::string_view verb, const Value& left, const Value& right) {
  if (left.is(Kind::undefined)) left.refuse("an operand");
  if (right.is(Kind::undefined)) right.refuse("an operand");
  throw Error("cannot {} {} and {}", verb, left.type_name(), right.type_name());
}

bool are_same_sequence_type(const Value& left, const Value& right) {
  return left.is_list_or_tuple() && right.is(left.sequence().type);
}

int64_t checked_int64(__int128 wide) {
  if (wide < INT64_MIN || wide > INT64_MAX) throw Error("integers beyond 64 bits are not supported");
  return static_cast<int64_t>(wide);
}

// Python rounds a quotient down, so a remainder takes the sign of the divisor.
template <typename Number>
Number floored_remainder(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

int64_t integer_arithmetic(Operator op, __int128 left, __int128 right) {
  if (op == Operator::add) return checked_int64(left + right);
  if (op == Operator::subtract) return checked_int64(left - right);
  if (op == Operator::multiply) return checked_int64(left * right);
  if (op == Operator::modulo) return checked_int64(floored_remainder(left % right, right));
  if (op == Operator::floor_divide) return checked_int64((left - floored_remainder(left % right, right)) / right);
  int64_t power = 1;
  for (; right > 0; --right) {
    Budget::spend(1);
    power = checked_int64(power * left);
  }
  return power;
}

double real_arithmetic(Operator op, double left, double right) {
  if (op == Operator::add) return left + right;
  if (op == Operator::subtract) return left - right;
  if (op == Operator::multiply) return left * right;
  if (op == Operator::divide) return left / right;
  if (op == Operator::power) return std::pow(left, right);
  const double remainder = floored_remainder(std::fmod(left, right), right);
  if (op == Operator::modulo) return std::copysign(remainder, right);
  return std::copysign(std::round((left - remainder) / right), left / right);
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) {
    refuse_operands(op == Operator::add ? "add" : "do arithmetic on", left, right);
  }
  const bool divides = op == Operator::divide || op == Operator::floor_divide || op == Operator::modulo;
  const bool inverts = op == Operator::power && right.real() < 0;
  if ((divides && !right.truthy()) || (inverts && !left.truthy())) throw Error("division by zero");
  if (left.is_integral() && right.is_integral() && op != Operator::divide && !inverts) {
    return integer_arithmetic(op, left.integer(), right.integer());
  }
  return real_arithmetic(op, left.real(), right.real());
}

Value concatenate(std::string_view left, std::string_view right) {
  check_text_size(left.size() + right.size());
  std::string text;
  text.reserve(left.size() + right.size());
  text.append(left).append(right);
  return text;
}

Value add_strings(const String& left, const String& right) {
  if (!left.markup && !right.markup) return concatenate(left.view, right.view);
  const auto escaped = [](const String& side) { return side.markup ? std::string(side.view) : escape_html(side.view); };
  String sum = concatenate(escaped(left), escaped(right)).string();
  sum.markup = true;
  return sum;
}

Value add(const Value& left, const Value& right) {
  if (left.is(Kind::string) && right.is(Kind::string)) return add_strings(left.string(), right.string());
  if (!are_same_sequence_type(left, right)) return arithmetic(Operator::add, left, right);
  Items items = left.sequence().items;
  items.insert(items.end(), right.sequence().items.begin(), right.sequence().items.end());
  return {std::move(items), left.sequence().type};
}

Value repeat(const Value& unit, int64_t count) {
  // The count is capped so that the products below cannot overflow.
  const size_t times = unit.truthy() ? std::clamp<int64_t>(count, 0, kMaxTextBytes + 1) : 0;
  if (unit.is(Kind::string)) {
    check_text_size(unit.text().size() * times);
    std::string text;
    for (size_t i = 0; i < times; ++i) append(text, unit.text());
    return text;
  }
  const Sequence& sequence = unit.sequence();
  check_item_count(sequence.items.size() * times);
  Items items;
  for (size_t i = 0; i < times; ++i) items.insert(items.end(), sequence.items.begin(), sequence.items.end());
  return {std::move(items), sequence.type};
}

Value multiply(const Value& left, const Value& right) {
  if (left.is(Kind::string) || left.is_list_or_tuple()) return repeat(left, right.integer());
  if (right.is(Kind::string) || right.is_list_or_tuple()) return repeat(right, left.integer());
  return arithmetic(Operator::multiply, left, right);
}

std::partial_ordering compare(const Value& left, const Value& right) {
  Budget::spend(1);
  if (left.is_integral() && right.is_integral()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.real() <=> right.real();
  if (left.is(Kind::string) && right.is(Kind::string)) {
    Budget::spend_bytes(std::min(left.text().size(), right.text().size()));
    return left.text() <=> right.text();  // UTF-8 sorts as its code points do
  }
  if (!are_same_sequence_type(left, right)) refuse_operands("compare", left, right);
  const Items& first = left.sequence().items;
  const Items& second = right.sequence().items;
  const auto [a, b] = std::mismatch(first.begin(), first.end(), second.begin(), second.end());
  if (a == first.end() || b == second.end()) return first.size() <=> second.size();
  return compare(*a, *b);
}

bool contains(const Value& container, const Value& wanted) {
  if (container.is(Kind::string)) return find(container.text(), wanted.text()) != std::string_view::npos;
  if (container.is(Kind::dict)) return lookup(container.entries(), wanted) != nullptr;
  const Items items = container.iterate();
  return std::find(items.begin(), items.end(), wanted) != items.end();
}

}  // namespace

Value operate(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::add:
      return add(left, right);
    case Operator::multiply:
      return multiply(left, right);
    case Operator::modulo:
      if (!left.is(Kind::string)) return arithmetic(op, left, right);
      return format_percent(left.text(), right);
    case Operator::concatenate:
      return concatenate(to_string(left).text(), to_string(right).text());
    case Operator::equal:
      return left == right;
    case Operator::not_equal:
      return left != right;
    case Operator::less:
      return std::is_lt(compare(left, right));
    case Operator::less_equal:
      return std::is_lteq(compare(left, right));
    case Operator::greater:
      return std::is_gt(compare(left, right));
    case Operator::greater_equal:
      return std::is_gteq(compare(left, right));
    case Operator::in:
      return contains(right, left);
    case Operator::not_in:
      return !contains(right, left);
    default:
      return arithmetic(op, left, right);
  }
}

Value negate(const Value& number) {
  return number.is_integral() ? Value(integer_arithmetic(Operator::subtract, 0, number.integer())) : -number.real();
}

bool less(const Value& left, const Value& right) {
  return std::is_lt(compare(left, right));
}

}  // namespace braid::text::jinja
