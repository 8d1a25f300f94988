#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/limits.h"

namespace braid::text::jinja {
namespace {

Value range(const Arguments& arguments) {
  auto [start, stop, step] = arguments.bind({{"start"}, {"stop", None{}}, {"step", 1}});
  if (stop.is(Kind::none)) {
    stop = start;
    start = Value(0);
  }
  const int64_t stride = step.integer();
  if (stride == 0) throw Error("a range's step cannot be zero");
  Items items;
  for (__int128 i = start.integer(); stride > 0 ? i < stop.integer() : i > stop.integer(); i += stride) {
    check_item_count(items.size() + 1);
    items.emplace_back(static_cast<int64_t>(i));
  }
  return {std::move(items), Sequence::Type::range};
}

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

Value joiner(const Arguments& arguments) {
  const auto [separator] = arguments.bind({{"sep", ", "}});
  const auto call = [separator, used = std::make_shared<bool>()](const Arguments& none) {
    none.expect_none();
    const bool was_used = std::exchange(*used, true);
    return was_used ? separator : Value("");
  };
  return Function{call, Value(Items{separator}).depth()};
}

Value cycler(const Arguments& arguments, Namespace& self) {
  if (arguments.positional.empty()) throw Error("there is nothing to cycle through");
  const Value items(arguments.positional, Sequence::Type::tuple);
  const auto move_to = [&self, items](size_t position) {
    const Items& all = items.sequence().items;
    assign(self.attributes, "pos", position % all.size());
    assign(self.attributes, "current", all[position % all.size()]);
  };
  const auto next = [&self, move_to](const Arguments& none) {
    none.expect_none();
    Value current = *lookup(self.attributes, "current");
    move_to(static_cast<size_t>(lookup(self.attributes, "pos")->integer()) + 1);
    return current;
  };
  const auto reset = [move_to](const Arguments& none) {
    none.expect_none();
    move_to(0);
    return None{};
  };
  self.attributes = {
      {"items", items}, {"next", Function{next, items.depth()}}, {"reset", Function{reset, items.depth()}}};
  move_to(0);
  return &self;
}

}  // namespace

std::optional<Value> find_global(std::string_view name, Namespaces& namespaces) {
  if (name == "range") return Function{range};
  if (name == "dict") return Function{make_entries};
  if (name == "joiner") return Function{joiner};
  if (name == "namespace")
    return Function{
        [&](const Arguments& arguments) { return &namespaces.emplace_front(Namespace{make_entries(arguments)}); }};
  if (name == "cycler")
    return Function{[&](const Arguments& arguments) { return cycler(arguments, namespaces.emplace_front()); }};
  if (name == "lipsum")
    return Function{[](const Arguments&) -> Value { throw Error("the function 'lipsum' is not supported"); }};
  return std::nullopt;
}

}  // namespace braid::text::jinja
