#include "state/checkpoint.h"

#include <array>

#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>

#include "comm/messages.h"
#include "core/arithmetic.h"
#include "core/hash.h"
#include "state/safetensors.h"

namespace braid {
namespace {

constexpr std::string_view kFormat = "braid-checkpoint";
constexpr int kVersion = 1;

constexpr std::array kMoments{std::pair{"first_moments", &ParamGroup::first_moments},
                              std::pair{"second_moments", &ParamGroup::second_moments}};

std::string saved_name(std::string_view kind, const ShardPiece& piece) {
  return fmt::format("{}/{}", kind, piece.tensor->name);
}

// Residuals mean something only to the same rank of the same layout, so their name says which. The precision counts,
// because under fp16 they carry the loss scale.
std::string residuals_name(const Strategy& strategy, int rank) {
  const Mesh& mesh = strategy.mesh;
  const Json layout{mesh.ranks,    mesh.shard_size, mesh.shard_nodes, mesh.stages,
                    mesh.sequence, strategy.zero,   strategy.cuts,    name_of(strategy.precision)};
  return fmt::format("residuals/{}/rank-{:05}", Hash().add(to_line(layout)).hex(), rank);
}

// As words, since a file has tensors of one type.
Tensor residual_words(const ParamStore& store) {
  const Tensor& bytes = store.residuals();
  return bytes.defined() && bytes.numel() > 0 ? bytes.view(at::kFloat) : Tensor();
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

std::string file_of(int rank) {
  return fmt::format("rank-{:05}.safetensors", rank);
}

// `read` gives whole blocks of the shard, which 8-bit moments need.
auto by_runs(const ShardPiece& piece, std::function<Tensor(int64_t begin, int64_t end)> read) {
  return [piece, read = std::move(read)](const TensorSink& sink) {
    for (int64_t begin = piece.offset / kCodedBlock * kCodedBlock; begin < piece.end_offset();
         begin += kStagedElements) {
      const int64_t end = std::min(begin + kStagedElements, round_up(piece.end_offset(), kCodedBlock));
      sink(read(begin, end).slice(0, std::max<int64_t>(0, piece.offset - begin), piece.end_offset() - begin));
    }
  };
}

// Replicas hold the same shard, so each writes a part of it. Returns what the manifest needs to know of the file.
Json write_own_file(const Path& folder, const ParamStore& store, World& world) {
  const std::string file = file_of(world.rank());
  std::vector<TensorToWrite> tensors;
  Json pieces = Json::array();
  const auto add = [&](const std::string& name, const Shape& shape, int64_t begin, int64_t end,
                       std::function<void(const TensorSink&)> produce) {
    tensors.push_back({name, {end - begin}, std::move(produce)});
    pieces.push_back({{"name", name}, {"shape", shape}, {"begin", begin}, {"end", end}});
  };
  const Comm& replicas = world.comm(Axis::replica);
  for (const ParamGroup& group : store.groups()) {
    if (!group.at_home || !group.is_trained_here()) continue;
    for (const ShardPiece& piece : group.pieces(replicas.rank(), replicas.size())) {
      const Shape& shape = piece.tensor->shape;
      add(saved_name("weights", piece), shape, piece.begin, piece.end,
          by_runs(piece, [&group](int64_t begin, int64_t end) { return group.weights.read(begin, end); }));
      for (const auto& [kind, member] : kMoments) {
        add(saved_name(kind, piece), shape, piece.begin, piece.end,
            by_runs(piece, [&moment = group.*member](int64_t begin, int64_t end) {
              return moment.over([&](const ops::Shelf& shelf) { return shelf.read(begin, end); }).decoded();
            }));
      }
    }
  }
  if (const Tensor words = residual_words(store); words.defined())
    add(residuals_name(store.strategy(), world.rank()), {words.numel()}, 0, words.numel(),
        [words](const TensorSink& sink) { sink(words); });
  return {{"file", file}, {"hash", write_safetensors(folder / file, tensors, DType::f32)}, {"pieces", pieces}};
}

Json manifest_of(const Json& files, const Json& run) {
  struct Listed {
    Json shape;
    std::map<int64_t, Json> pieces;  // by their first element
  };
  std::map<std::string, Listed> tensors;
  Json manifest{{"format", kFormat}, {"version", kVersion}, {"run", run}};
  for (const Json& file : files) {
    manifest["files"][file["file"].get<std::string>()] = file["hash"];
    for (const Json& piece : file["pieces"]) {
      Listed& listed = tensors[piece["name"]];
      listed.shape = piece["shape"];
      listed.pieces[piece["begin"]] = {{"file", file["file"]}, {"begin", piece["begin"]}, {"end", piece["end"]}};
    }
  }
  for (const auto& [name, listed] : tensors) {
    Json& entry = manifest["tensors"].emplace_back(Json{{"name", name}, {"shape", listed.shape}});
    for (const auto& [begin, piece] : listed.pieces) entry["pieces"].push_back(piece);
  }
  manifest["checksum"] = checksum_of(manifest);
  return manifest;
}

}  // namespace

void write_checkpoint(const Path& folder, const ParamStore& store, const Json& run, World& world) {
  const Path staged = partial_path(folder);
  if (world.is_first()) make_empty_folder(staged);
  barrier(world.everyone());
  look_again_for(staged);
  try {
    const Json files = gather(world.everyone(), write_own_file(staged, store, world));
    if (world.is_first()) write_json(staged / kManifestFile, manifest_of(files, run));
  } catch (const std::exception&) {
    // Gives the space back. The folder stays for the next start to clear: a slower rank that found it gone would
    // report that, and might be heard before the cause.
    std::error_code ignored;
    std::filesystem::remove(staged / file_of(world.rank()), ignored);
    throw;
  }
  if (world.is_first()) {
    std::filesystem::remove_all(folder);
    commit_rename(staged, folder);
  }
  barrier(world.everyone());
}

Checkpoint::Checkpoint(Path folder, Comm& everyone) : folder_(std::move(folder)) {
  Json damage;
  bool known_version = true;
  try {
    known_version = open(everyone);
  } catch (const UnreadableFile&) {
    // Not damage: going on from an older checkpoint would remove this one.
    throw;
  } catch (const InputError& error) {
    damage = error.what();
  }
  for (const Json& found : all_gather(everyone, damage)) {
    if (found.is_string())
      throw DamagedCheckpoint("the checkpoint {} is damaged: {}", folder_, found.get<std::string>());
  }
  if (!known_version)
    throw InputError("{} was written by a later release of Braid; this one reads version {}", folder_, kVersion);
}

bool Checkpoint::open(const Comm& everyone) {
  look_again_for(folder_ / kManifestFile);
  Json manifest = read_json_object(folder_ / kManifestFile);
  if (manifest["format"] != kFormat || manifest["checksum"] != checksum_of(manifest)) {
    throw InputError("{} does not match its checksum", kManifestFile);
  }
  if (manifest["version"] != kVersion) return false;
  read_manifest(std::move(manifest), everyone);
  return true;
}

void Checkpoint::read_manifest(Json manifest, const Comm& everyone) {
  std::map<std::string, StoredTensors> files;
  for (const auto& [file, hash] : manifest["files"].items()) {
    const bool own_turn = std::ssize(files) % everyone.size() == everyone.rank();
    if (own_turn && hash != hash_of_file(folder_ / file)) throw InputError("{} does not match its checksum", file);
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

const StoredTensor& Checkpoint::find(std::string_view kind, const ShardPiece& piece) const {
  const auto found = tensors_.find(saved_name(kind, piece));
  if (found == tensors_.end() || found->second.shape != piece.tensor->shape)
    throw InputError("{}: has no {} of shape {}", folder_, saved_name(kind, piece), piece.tensor->shape);
  return found->second;
}

void Checkpoint::restore(const ParamStore& store) const {
  for (const ParamGroup& group : store.groups()) {
    if (!group.is_trained_here()) continue;
    store.fill_weights(
        group, [&](const ShardPiece& piece, const Tensor& into) { find("weights", piece).read(piece.begin, into); });
    // By runs of the shard, since a block of 8-bit moments may span two tensors.
    for (int64_t begin = 0; begin < group.placement.shard_elements; begin += kStagedElements) {
      const int64_t end = std::min(begin + kStagedElements, group.placement.shard_elements);
      for (const auto& [kind, member] : kMoments) {
        const Tensor staged = at::zeros({end - begin});
        for (const ShardPiece& piece : group.pieces_within(begin, end))
          find(kind, piece).read(piece.begin, piece.in(staged, begin));
        (group.*member).write(begin, staged);
      }
    }
  }
}

bool Checkpoint::restore_residuals(const ParamStore& store, int rank) const {
  const Tensor words = residual_words(store);
  if (!words.defined()) return true;
  const auto found = tensors_.find(residuals_name(store.strategy(), rank));
  if (found == tensors_.end() || found->second.shape != Shape{words.numel()}) return false;
  found->second.read(0, words);
  return true;
}

}  // namespace braid
