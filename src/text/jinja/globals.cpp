#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/limits.h"

namespace braid::jinja {
namespace {

Value range(const Arguments& arguments) {
  auto [start, stop, step] = arguments.bind({{"start"}, {"stop", None{}}, {"step", 1}});
  if (stop.is(Kind::none)) stop = std::exchange(start, 0);
  const int64_t stride = step.integer();
  if (stride == 0) throw Error("a range's step cannot be zero");
  Items items;
  for (__int128 i = start.integer(); stride > 0 ? i < stop.integer() : i > stop.integer(); i += stride) {
    check_item_count(items.size() + 1);
    items.emplace_back(static_cast<int64_t>(i));
  }
  return {std::move(items), Sequence::Type::range};
}

}  // namespace

Entries make_entries(const Arguments& arguments) {
  const auto [source] = Arguments{arguments.positional, {}, arguments.callee}.bind({{"source", Items{}}});
  Entries entries;
  for (const Value& item : source.is(Kind::dict) ? pairs(source) : source.iterate()) {
    const Items pair = item.iterate();
    if (pair.size() != 2) throw Error("expected a key and a value, found {} items", pair.size());
    assign(entries, pair[0], pair[1]);
  }
  for (const auto& [name, value] : arguments.named) assign(entries, name, value);
  return entries;
}

std::optional<Value> find_global(std::string_view name) {
  if (name == "range") return Function{range};
  if (name == "dict") return Function{make_entries};
  if (name == "cycler" || name == "joiner" || name == "lipsum") {
    return Function{[name](const Arguments&) -> Value { throw Error("the function '{}' is not supported", name); }};
  }
  return std::nullopt;
}

}  // namespace braid::jinja
