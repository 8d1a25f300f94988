#include "config/recipes.h"

#include <algorithm>
#include <sstream>

#include "base/suggest.h"
#include "config/yaml.h"

namespace braid::config {
namespace {

// Returns the built-in files, keyed by their paths in recipes/.
const std::map<std::string, std::string_view>& recipe_files() {
  static const std::map<std::string, std::string_view> files{
#include "recipe_files.inc"
  };
  return files;
}

}  // namespace

std::vector<Recipe> recipes() {
  std::vector<Recipe> found;
  for (const auto& [path, text] : recipe_files()) {
    if (!path.ends_with(".yaml")) continue;
    Recipe& recipe = found.emplace_back(Recipe{.name = Path(path).stem(), .text = std::string(text)});
    std::istringstream lines(recipe.text);
    std::getline(lines.ignore(std::ssize("#")), recipe.summary);
    std::getline(lines.ignore(std::ssize("# Hardware:")), recipe.hardware);
  }
  return found;
}

Recipe find_recipe(const std::string& name) {
  std::vector<std::string> names;
  for (Recipe& recipe : recipes()) {
    if (recipe.name == name) return std::move(recipe);
    names.push_back(recipe.name);
  }
  throw InputError("recipe: there is no {}{}, and braid recipes lists them", name, suggestion(name, names));
}

void apply_recipe(Settings& settings) {
  if (settings.options().recipe.empty()) return;
  const Recipe recipe = find_recipe(settings.options().recipe);
  fill_from_yaml(recipe.text, "recipe " + recipe.name, settings);
}

std::optional<std::string_view> builtin_model_config(const std::string& model) {
  const auto found = recipe_files().find(fmt::format("models/{}.json", model));
  return found == recipe_files().end() ? std::nullopt : std::optional(found->second);
}

}  // namespace braid::config
