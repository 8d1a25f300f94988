#include "model/hf/tensor_names.h"

#include "base/error.h"
#include "model/builder/adapter_config.h"

namespace braid::model {
namespace {

void replace_part(std::string& name, const std::string& from, const std::string& to) {
  const size_t at = name.find(from);
  if (at == 0 || (at != std::string::npos && from.starts_with('.'))) name.replace(at, from.size(), to);
}

}  // namespace

void rename_to_modules(checkpoint::StoredTensors& stored, const Architecture& architecture) {
  for (auto& [in_file, tensor] : std::exchange(stored, {})) {
    std::string name = in_file;
    for (const Rename& rename : architecture.renames) replace_part(name, rename.in_files, rename.in_modules);
    if (!stored.emplace(name, tensor).second) throw InputError("{}: has {} under two names", tensor.path(), name);
  }
}

std::string name_in_files(std::string name, const Architecture& architecture) {
  for (const Rename& rename : architecture.renames) {
    if (rename.is_exported) replace_part(name, rename.in_modules, rename.in_files);
  }
  return name;
}

checkpoint::StoredTensors take_towers(checkpoint::StoredTensors& stored, const Architecture& architecture) {
  checkpoint::StoredTensors taken;
  for (const std::string& tower : architecture.towers) {
    const auto is_in_tower = [&](const auto& entry) { return holds_module(tower, entry.first); };
    std::ranges::copy_if(stored, std::inserter(taken, taken.end()), is_in_tower);
    std::erase_if(stored, is_in_tower);
  }
  return taken;
}

}  // namespace braid::model
