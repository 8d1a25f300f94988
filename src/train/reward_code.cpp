#include "train/reward_code.h"

#include <set>
#include <sstream>

#include "base/hash.h"
#include "base/json.h"
#include "config/words.h"
#include "train/rewards/rewards.h"

namespace braid::train {
namespace {

namespace fs = std::filesystem;

// Does not throw, since a word of a command may be too long to be a path.
bool names_file(const Path& path) {
  std::error_code no_path;
  return fs::is_regular_file(path, no_path);
}

// Other files that a command names may be its logs or its interpreter, which change while the reward does not.
bool is_script(const Path& path) {
  static const std::set<Path> kExtensions{".py", ".sh",  ".js", ".mjs", ".ts", ".rb",
                                          ".pl", ".lua", ".jl", ".R",   ".awk"};
  return names_file(path) &&
         (kExtensions.contains(path.extension()) || File(path, File::Mode::read).read_up_to(2) == "#!");
}

// Returns the modules that `import a, b.c` and `from a import b` lines may refer to, as paths without an extension.
std::vector<std::string> imported_modules(const std::string& source) {
  std::vector<std::string> modules;
  std::istringstream lines(source);
  for (std::string line; std::getline(lines, line);) {
    std::ranges::replace(line, '.', '/');
    const std::vector<std::string> words = config::split_words(line);
    if (words.size() < 2 || (words[0] != "import" && words[0] != "from")) continue;
    for (const std::string& word : std::span(words).subspan(1)) {
      modules.push_back(word);
      if (words[0] == "from") modules.push_back(words[1] + "/" + word);
    }
  }
  return modules;
}

void add_with_imports(const Path& script, const Path& root, std::set<Path>& seen, Hash& hash) {
  if (!names_file(script) || !seen.insert(fs::canonical(script)).second) return;
  const std::string source = read_file(script);
  hash.add(source);
  if (script.extension() != ".py") return;
  for (const std::string& module : imported_modules(source)) {
    // The leading dot of a relative import has become a slash.
    const std::string stem = (module.starts_with('/') ? script.parent_path() : root).native() + "/" + module;
    for (const char* suffix : {".py", "/__init__.py"}) add_with_imports(stem + suffix, root, seen, hash);
  }
}

std::vector<Path> scripts_of(std::string reward) {
  if (reward.starts_with("python:")) return {file_of_python_callables()};
  if (!reward.starts_with("exec:")) {
    const size_t suffix = reward.rfind(".py:");
    if (suffix == std::string::npos) return {};
    return {config::with_home(reward.substr(0, suffix + 3))};
  }
  std::ranges::replace_if(
      reward, [](char c) { return std::string_view("'\";&|()").find(c) != std::string_view::npos; }, ' ');
  std::vector<Path> scripts;
  for (const std::string& word : config::split_words(reward.substr(reward.find(':') + 1))) {
    if (is_script(config::with_home(word))) scripts.emplace_back(config::with_home(word));
  }
  return scripts;
}

}  // namespace

Json hash_reward_code(const std::vector<std::string>& rewards) {
  Json hashes = Json::array();
  for (const std::string& reward : rewards) {
    Hash hash;
    std::set<Path> seen;
    for (const Path& script : scripts_of(reward))
      add_with_imports(fs::absolute(script), fs::absolute(script).parent_path(), seen, hash);
    hashes.push_back(seen.empty() ? Json() : Json(hash.hex()));
  }
  return hashes;
}

}  // namespace braid::train
