#include "config/recipes.h"

#include <algorithm>

#include "cli/commands.h"

namespace braid::cli {

ExitStatus recipes(const config::Settings& settings) {
  if (const std::string& name = settings.options().recipe; !name.empty()) {
    fmt::print("{}", config::find_recipe(name).text);
    return kDone;
  }
  const std::vector<config::Recipe> all = config::recipes();
  size_t name_width = 0;
  size_t hardware_width = 0;
  for (const config::Recipe& recipe : all) {
    name_width = std::max(name_width, recipe.name.size());
    hardware_width = std::max(hardware_width, recipe.hardware.size());
  }
  for (const config::Recipe& recipe : all)
    fmt::print("{:<{}}  {:<{}}  {}\n", recipe.name, name_width, recipe.hardware, hardware_width, recipe.summary);
  return kDone;
}

}  // namespace braid::cli
