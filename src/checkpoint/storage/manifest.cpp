#include "checkpoint/storage/manifest.h"

#include <map>

#include "base/hash.h"

namespace braid::checkpoint {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CommitMarker, generation, step, due_on_disk, metrics_line, rank, ranks, on_one_node,
                                   file, hash, tensors, run)

namespace {

constexpr std::string_view kFormat = "braid-checkpoint";
constexpr int kVersion = 1;

Json with_checksum(Json object) {
  object["checksum"] = Hash().add(to_line(object)).hex();
  return object;
}

bool has_valid_checksum(Json object) {
  if (!object.contains("checksum")) return false;
  const Json checksum = object["checksum"];
  object.erase("checksum");
  return checksum == Hash().add(to_line(object)).hex();
}

}  // namespace

DamagedCheckpoint damaged(const Path& folder, std::string_view cause) {
  return DamagedCheckpoint("the checkpoint {} is damaged: {}", folder, cause);
}

std::optional<CommitMarker> CommitMarker::read(const Path& path) {
  std::optional<File> file = open_if_there(path);
  const Json fields = file ? Json::parse(file->read_rest(), nullptr, false) : Json();
  if (!has_valid_checksum(fields) || fields.value("version", 0) != kVersion) return std::nullopt;
  return fields.get<CommitMarker>();
}

void CommitMarker::write(const Path& path, unsigned permissions) const {
  Json fields = *this;
  fields["version"] = kVersion;
  write_file_atomically(path, to_line(with_checksum(std::move(fields))), permissions);
}

Json manifest_of(std::span<const CommitMarker> markers) {
  struct Listed {
    Json shape;
    std::map<int64_t, Json> pieces;  // keyed by their first element
  };
  std::map<std::string, Listed> tensors;
  Json manifest{{"format", kFormat}, {"version", kVersion}, {"run", markers[0].run}};
  for (const CommitMarker& marker : markers) {
    manifest["files"][marker.file] = marker.hash;
    for (const Json& range : marker.tensors) {
      Listed& listed = tensors[range["name"]];
      listed.shape = range["shape"];
      listed.pieces[range["begin"]] = {{"file", marker.file}, {"begin", range["begin"]}, {"end", range["end"]}};
    }
  }
  for (const auto& [name, listed] : tensors) {
    Json& entry = manifest["tensors"].emplace_back(Json{{"name", name}, {"shape", listed.shape}});
    for (const auto& [begin, piece] : listed.pieces) entry["pieces"].push_back(piece);
  }
  return with_checksum(std::move(manifest));
}

Json read_manifest(const Path& folder) {
  refresh_nfs_lookup(folder / kManifestFile);
  std::optional<File> file = open_if_there(folder / kManifestFile);
  if (!file) throw damaged(folder, fmt::format("it has no {}", kManifestFile));
  Json manifest = Json::parse(file->read_rest(), nullptr, false);
  if (!has_valid_checksum(manifest) || manifest["format"] != kFormat)
    throw damaged(folder, fmt::format("{} does not match its checksum", kManifestFile));
  if (manifest["version"] != kVersion)
    throw InputError("{} was written by a later release of Braid; this one reads version {}", folder, kVersion);
  return manifest;
}

}  // namespace braid::checkpoint
