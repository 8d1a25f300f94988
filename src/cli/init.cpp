#include "base/log.h"
#include "cli/commands.h"
#include "config/yaml.h"

namespace braid::cli {

ExitStatus init(const config::Settings& settings) {
  const Path path = settings.file().empty() ? "braid.yaml" : settings.file();
  if (std::filesystem::exists(path)) throw InputError("{} is already there; name another file", path);
  config::Settings starter = settings;
  config::fill_from_yaml("data: chats.jsonl\noutput_dir: out", "init", starter);
  if (!settings.is_set("recipe")) {
    config::fill_from_yaml("model: HuggingFaceTB/SmolLM2-135M-Instruct\nglobal_batch_size: 8\nlora_r: 16", "init",
                           starter);
  }
  write_file_atomically(path, config::to_yaml(starter));
  log::note("Wrote {0}. Check its model and data; then braid plan {0} shows what braid train {0} will take.", path);
  return kDone;
}

}  // namespace braid::cli
