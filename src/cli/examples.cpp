#include "base/log.h"
#include "cli/commands.h"

namespace braid::cli {

ExitStatus examples(const config::Settings& /*settings*/) {
  const std::map<Path, std::string_view> files{
#include "example_files.inc"
  };
  // The example configs refer to their data by this folder name.
  const Path folder = "examples";
  for (const auto& [name, text] : files) {
    if (std::filesystem::exists(folder / name) && read_file(folder / name) != text)
      throw InputError("{} is there already, and differs; run this in another folder", folder / name);
  }
  std::filesystem::create_directories(folder);
  for (const auto& [name, text] : files) write_file_atomically(folder / name, text);
  log::note("Wrote {0}/. Try: braid train {0}/captain.yaml --output-dir out", folder);
  return kDone;
}

}  // namespace braid::cli
