#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace braid::text::jinja {

class Value;
struct Arguments;
struct Loop;
struct Namespace;

using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

// Text from the template or its input is borrowed and has no owner. A substring shares the owner of the whole.
struct String {
  std::string_view view;
  std::shared_ptr<const std::string> owner;
  bool markup = false;  // marked safe, which makes `+` escape the other side for HTML
};

struct Undefined {
  String name;  // the name that was looked up, for the error message if the value is used
};

struct None {};

struct Sequence {
  // dict.items() returns a view, and the `map` and `select` filters return a generator.
  enum class Type { list, tuple, range, view, generator };

  Type type;
  Items items;
  int depth;
  mutable bool consumed = false;  // generators only
  bool is_group = false;          // a tuple from `groupby`, whose items have names
};

struct Dict {
  Entries entries;
  int depth;
};

// A global function, a macro, or a method bound to its object.
struct Function {
  std::function<Value(const Arguments&)> call;
  int depth;
};

// A Python object that is cheap to copy. Only namespaces and loops are mutable, and the evaluator owns those, so shared
// ownership never forms a cycle.
class Value {
 public:
  // In the order of the alternatives of data_.
  enum class Kind { undefined, none, boolean, integer, real, string, sequence, dict, function, name_space, loop };

  Value() = default;
  Value(Undefined undefined) : data_(std::move(undefined)) {}
  Value(None none) : data_(none) {}
  Value(bool boolean) : data_(boolean) {}
  Value(int integer) : data_(int64_t{integer}) {}
  Value(int64_t integer) : data_(integer) {}
  Value(size_t count) : data_(static_cast<int64_t>(count)) {}
  Value(double real) : data_(real) {}
  Value(String string) : data_(std::move(string)) {}
  Value(const char* literal) : data_(String{literal}) {}
  Value(std::string text);
  Value(Items items, Sequence::Type type = Sequence::Type::list);
  Value(Entries entries);
  Value(Function function);
  Value(Namespace* name_space) : data_(name_space) {}
  Value(Loop* loop) : data_(loop) {}

  // These are defined out of line, because inlined at every use they would be most of the interpreter's code.
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  // `text` must outlive the rendering.
  static Value borrow(std::string_view text) { return String{text}; }

  static Value group(Value grouper, Items members);

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool is(Kind wanted) const { return kind() == wanted; }
  bool is(Sequence::Type type) const { return is(Kind::sequence) && sequence().type == type; }
  bool is_list_or_tuple() const { return is(Sequence::Type::list) || is(Sequence::Type::tuple); }
  bool is_integral() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_integral() || is(Kind::real); }
  std::string_view type_name() const;
  void refuse_undefined_name() const;
  int depth() const;

  // Each accessor throws Error for a value of another kind.
  int64_t integer() const;
  double real() const;
  const String& string() const;
  std::string_view text() const { return string().view; }
  const Sequence& sequence() const;
  const Entries& entries() const;
  const Function& function() const;
  Namespace& name_space() const;
  Loop& loop() const;

  // Throws "expected WANTED, found TYPE" or, for an undefined value with a name, that the name is undefined.
  [[noreturn]] void refuse(std::string_view wanted) const;

  // `part` must lie within text().
  Value substring(std::string_view part) const { return String{part, string().owner, string().markup}; }

  bool truthy() const;
  size_t length() const;

  // Returns what a for loop visits: items, keys or characters.
  Items iterate() const;

  bool operator==(const Value& other) const;
  bool is_same_object(const Value& other) const;

 private:
  template <typename T>
  const T& get(std::string_view wanted) const;

  std::variant<Undefined, None, bool, int64_t, double, String, std::shared_ptr<const Sequence>,
               std::shared_ptr<const Dict>, std::shared_ptr<const Function>, Namespace*, Loop*>
      data_;
};

using Kind = Value::Kind;

struct Namespace {
  Entries attributes;
};

// The `loop` variable. As in Jinja, the loop's `if` filter is lazy: it tests an item only when the loop or a look-ahead
// reaches it.
struct Loop {
  Items items;
  size_t index = 0;
  std::function<bool()> fetch;  // tests one more item; false when none is left
  int depth = 0;
  std::function<Value(const Value& items)> recurse;
  Value last_changed;  // the arguments of the last call to loop.changed

  bool has(size_t position);
};

const Value* lookup(const Entries& entries, const Value& key);
void assign(Entries& entries, const Value& key, Value value);

// Returns the (key, value) tuples of a dict.
Items pairs(const Value& dict);

}  // namespace braid::text::jinja
