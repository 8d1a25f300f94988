#include "config/document.h"

#include <yaml-cpp/yaml.h>

#include "base/error.h"
#include "base/json.h"
#include "config/words.h"

namespace braid::config {
namespace {

struct NodeReader {
  const std::string& file;
  int64_t budget;  // nodes left to read: YAML aliases let a few lines expand to billions, or form a cycle

  std::string place_of(const YAML::Node& node) const { return fmt::format("{}:{}", file, node.Mark().line + 1); }

  Entry read(const YAML::Node& node, Entry entry, int depth) {
    --budget;
    if (budget < 0 || depth > kMaxJsonDepth) throw InputError("{}: the value is too large", entry.place);
    if (node.IsScalar()) {
      entry.kind = Entry::Kind::word;
      entry.word = node.Scalar();
      entry.quoted = node.Tag() == "!";
    } else if (node.IsSequence()) {
      entry.kind = Entry::Kind::list;
      for (const YAML::Node& item : node) {
        const std::string path = fmt::format("{}[{}]", entry.path, entry.items.size());
        entry.items.push_back(read(item, {"", path, item.IsNull() ? entry.place : place_of(item)}, depth + 1));
      }
    } else if (node.IsMap()) {
      entry.kind = Entry::Kind::map;
      std::map<std::string, size_t> seen;
      for (const auto& member : node) {
        const std::string& name = member.first.Scalar();
        const std::string path = entry.path.empty() ? name : entry.path + "." + name;
        Entry item = read(member.second, {name, path, place_of(member.first)}, depth + 1);
        const auto [first, is_new] = seen.emplace(depth == 0 ? with_underscores(name) : name, entry.items.size());
        if (is_new) {
          entry.items.push_back(std::move(item));
        } else if (item.to_json() != entry.items[first->second].to_json()) {
          throw InputError("{} is set twice", item.source());
        }
      }
    }
    return entry;
  }
};

}  // namespace

bool Entry::is_off() const {
  if (kind != Kind::word) return items.empty();
  return word.empty() || parse_bool(word) == false || parse_number(word) == 0 || lower(word) == "none";
}

const Entry* Entry::find(std::string_view key) const {
  const auto found = std::ranges::find_if(items, [&](const Entry& item) { return with_underscores(item.name) == key; });
  return found == items.end() ? nullptr : &*found;
}

void Entry::fill_from(const Entry& weaker) {
  for (const Entry& item : weaker.items) {
    if (find(with_underscores(item.name)) == nullptr) items.push_back(item);
  }
}

Json Entry::to_json() const {
  if (kind == Kind::blank) return nullptr;
  if (kind == Kind::word) {
    if (Json literal = Json::parse(word, nullptr, false); !quoted && !literal.is_discarded()) return literal;
    if (bool truth = false; !quoted && YAML::convert<bool>::decode(YAML::Node(word), truth)) return truth;
    return word;
  }
  Json value = kind == Kind::map ? Json::object() : Json::array();
  for (const Entry& item : items) {
    if (kind == Kind::map) {
      value[item.name] = item.to_json();
    } else {
      value.push_back(item.to_json());
    }
  }
  return value;
}

std::vector<std::string> Entry::words_for(const Option& option, const std::string& origin) const {
  if (is_blank()) return {};
  if (is_bare && !option.is_switch()) throw InputError("{}: needs a value", origin);
  if (kind == Kind::word) return {word};
  if (kind == Kind::map && option.has_type<JsonText>()) return {to_line(to_json())};
  if (kind == Kind::map || !option.is_list())
    throw InputError("{}: {} takes {}", origin, option.name, option.is_list() ? "a list" : "one value");
  std::vector<std::string> words;
  for (const Entry& item : items) {
    if (item.kind != Kind::word) throw InputError("{}: each item of {} must be one value", origin, option.name);
    words.push_back(item.word);
  }
  return words;
}

Entry parse_document(const std::string& text, const std::string& file) {
  std::vector<YAML::Node> documents;
  try {
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (!document.IsNull()) documents.push_back(document);
    }
  } catch (const YAML::Exception& error) {
    throw InputError("{}:{}: not valid YAML: {}", file, error.mark.line + 1, error.msg);
  }
  NodeReader reader{file, std::ssize(text) + 2000};
  const Entry top{.place = file + ":1", .kind = Entry::Kind::map};
  if (documents.size() > 1) throw InputError("{}: a second YAML document", reader.place_of(documents[1]));
  if (!documents.empty() && !documents[0].IsMap())
    throw InputError("{}: expected lines of the form 'option: value'", top.place);
  return documents.empty() ? top : reader.read(documents[0], top, 0);
}

Entry flag_entry(const std::string& flag, const std::vector<std::string>& words) {
  Entry entry{.name = with_underscores(flag.substr(2)), .path = flag, .place = "", .kind = Entry::Kind::word};
  if (words.size() > 1) {
    entry.kind = Entry::Kind::list;
    for (const std::string& word : words) entry.items.push_back(flag_entry(flag, {word}));
    return entry;
  }
  entry.is_bare = words.empty();
  entry.word = words.empty() ? "true" : words[0];
  return entry;
}

}  // namespace braid::config
