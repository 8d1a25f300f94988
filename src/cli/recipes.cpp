#include "config/recipes.h"

#include "cli/commands.h"

namespace braid::cli {

ExitStatus recipes(const Settings& settings) {
  if (const std::string& name = settings.options().recipe; !name.empty()) {
    fmt::print("{}", find_recipe(name).text);
    return kDone;
  }
  for (const Recipe& recipe : braid::recipes())
    fmt::print("{:<22}{:<11}{}\n", recipe.name, recipe.hardware, recipe.summary);
  return kDone;
}

}  // namespace braid::cli
