#include "state/checkpoint.h"

#include <array>

#include <fmt/ranges.h>

#include "core/hash.h"
#include "state/safetensors.h"

namespace braid {
namespace {

constexpr std::string_view kFormat = "braid-checkpoint";
constexpr int kVersion = 1;

// visit(name in the checkpoint, view) for all that a checkpoint holds.
template <typename Visit>
void for_each_saved_tensor(const ParamStore& store, const Visit& visit) {
  constexpr std::array kKinds{std::pair{"weights", &ParamGroup::weights},
                              std::pair{"first_moments", &ParamGroup::first_moments},
                              std::pair{"second_moments", &ParamGroup::second_moments}};
  for (const ParamGroup& group : store.groups()) {
    if (!group.spec.trainable) continue;
    for (const auto& [kind, buffer] : kKinds) {
      for (const TensorSpec& tensor : group.spec.tensors) {
        visit(fmt::format("{}/{}", kind, tensor.name), view_of(tensor, group.*buffer));
      }
    }
  }
}

// Of everything but the checksum itself.
std::string checksum_of(Json manifest) {
  manifest.erase("checksum");
  return Hash().add(to_line(manifest)).hex();
}

std::string hash_of_file(const Path& path) {
  const File file(path, File::Mode::read);
  Hash hash;
  std::string chunk;
  for (int64_t done = 0; done < file.size(); done += std::ssize(chunk)) {
    chunk.resize(std::min<int64_t>(1 << 20, file.size() - done));
    file.read_at(done, chunk.data(), std::ssize(chunk));
    hash.add(chunk);
  }
  return hash.hex();
}

}  // namespace

void write_checkpoint(const Path& folder, const ParamStore& store, const Json& run) {
  const std::string file = "rank-00000.safetensors";
  std::vector<TensorToWrite> pieces;
  Json tensors = Json::array();
  for_each_saved_tensor(store, [&](const std::string& name, const Tensor& values) {
    pieces.push_back({name, {values.numel()}, [values] { return values; }});
    const Json piece{{"file", file}, {"begin", 0}, {"end", values.numel()}};
    tensors.push_back({{"name", name}, {"shape", values.sizes().vec()}, {"pieces", Json::array({piece})}});
  });

  StagedFolder staged(partial_path(folder));
  const std::string hash = write_safetensors(staged.path() / file, pieces, DType::f32);
  Json manifest{
      {"format", kFormat}, {"version", kVersion}, {"run", run}, {"files", {{file, hash}}}, {"tensors", tensors}};
  manifest["checksum"] = checksum_of(manifest);
  write_json(staged.path() / kManifestFile, manifest);
  std::filesystem::remove_all(folder);
  commit_rename(staged.path(), folder);
}

Checkpoint::Checkpoint(Path folder) : folder_(std::move(folder)) {
  try {
    Json manifest = read_json_object(folder_ / kManifestFile);
    if (manifest["format"] != kFormat || manifest["checksum"] != checksum_of(manifest)) {
      throw InputError("{} does not match its checksum", kManifestFile);
    }
    if (manifest["version"] == kVersion) {
      read_manifest(std::move(manifest));
      return;
    }
  } catch (const InputError& error) {
    throw DamagedCheckpoint("the checkpoint {} is damaged: {}", folder_, error.what());
  }
  throw InputError("{} was written by a later release of Braid; this one reads version {}", folder_, kVersion);
}

void Checkpoint::read_manifest(Json manifest) {
  std::map<std::string, StoredTensors> files;
  for (const auto& [file, hash] : manifest["files"].items()) {
    if (hash != hash_of_file(folder_ / file)) throw InputError("{} does not match its checksum", file);
    files[file] = read_safetensors(folder_ / file);
  }
  for (const Json& entry : manifest["tensors"]) {
    const auto name = entry.at("name").get<std::string>();
    StoredTensor& tensor = tensors_[name];
    tensor.shape = entry.at("shape").get<Shape>();
    int64_t covered = 0;
    for (const Json& listed : entry.at("pieces")) {
      StoredPiece piece = files.at(listed.at("file")).at(name).pieces[0];
      if (listed.at("begin") != covered || listed.at("end") != covered + piece.end) break;
      piece.begin = covered;
      covered = piece.end += covered;
      tensor.pieces.push_back(piece);
    }
    if (covered != element_count(tensor.shape)) throw InputError("its pieces do not make up {}", name);
  }
  run_ = std::move(manifest["run"]);
}

void Checkpoint::restore(const ParamStore& store) const {
  for_each_saved_tensor(store, [&](const std::string& name, const Tensor& values) {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second.shape != values.sizes().vec()) {
      throw InputError("{}: has no {} of shape {}", folder_, name, values.sizes().vec());
    }
    found->second.read(0, values);
  });
}

}  // namespace braid
