#include "checkpoint/checkpoint.h"

#include <array>

#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>

#include "backend/comm/messages.h"
#include "base/arithmetic.h"
#include "base/hash.h"

namespace braid::checkpoint {
namespace {

constexpr std::string_view kWeights = "weights";
constexpr std::array kMoments{std::pair{"first_moments", &engine::ParamGroup::first_moments},
                              std::pair{"second_moments", &engine::ParamGroup::second_moments}};

std::string saved_name(std::string_view kind, const engine::ShardPiece& piece) {
  return fmt::format("{}/{}", kind, piece.tensor->name);
}

// Error-feedback residuals are valid only for the same rank of the same layout, so their name encodes both. The
// precision is included because under fp16 they carry the loss scale.
std::string residuals_name(const Strategy& strategy, int rank) {
  const Mesh& mesh = strategy.mesh;
  Json layout{mesh.ranks,    mesh.shard_size, mesh.shard_nodes, mesh.stages,
              mesh.sequence, strategy.zero,   strategy.cuts,    name_of(strategy.precision)};
  if (mesh.experts > 1) layout.push_back(mesh.experts);
  return fmt::format("residuals/{}/rank-{:05}", Hash().add(to_line(layout)).hex(), rank);
}

// Views the residuals' bytes as fp32 words, since all tensors in a shard file have one dtype.
Tensor residual_words(const engine::ParamStore& store) {
  const Tensor& bytes = store.residuals();
  return bytes.defined() && bytes.numel() > 0 ? bytes.view(at::kFloat) : Tensor();
}

std::string hash_of_file(const Path& path) {
  const File file(path, File::Mode::read);
  return Hash().add(file, 0, file.size()).hex();
}

// Returns a producer that streams `piece` in chunks. `read` is asked for whole quantisation blocks of the shard, which
// 8-bit moments need.
auto chunked_producer(const engine::ShardPiece& piece, std::function<Tensor(int64_t begin, int64_t end)> read) {
  return [piece, read = std::move(read)](const TensorSink& sink) {
    for (int64_t begin = piece.offset / kQuantBlock * kQuantBlock; begin < piece.end_offset();
         begin += kStagedElements) {
      const int64_t end = std::min(begin + kStagedElements, round_up(piece.end_offset(), kQuantBlock));
      sink(read(begin, end).slice(0, std::max<int64_t>(0, piece.offset - begin), piece.end_offset() - begin));
    }
  };
}

}  // namespace

ShardFile shard_file_of_rank(const engine::ParamStore& store, comm::World& world) {
  std::vector<TensorToWrite> tensors;
  Json ranges = Json::array();
  const auto add = [&](const std::string& name, const Shape& shape, int64_t begin, int64_t end,
                       std::function<void(const TensorSink&)> produce) {
    tensors.push_back({name, {end - begin}, std::move(produce)});
    ranges.push_back({{"name", name}, {"shape", shape}, {"begin", begin}, {"end", end}});
  };
  for (const engine::ParamGroup& group : store.groups()) {
    if (!group.is_owner || !group.spec.changes()) continue;
    // Every rank of the stage holds all of a steered group (a router's bias), so all of them split its saving.
    const int stage_ranks = store.strategy().mesh.stage_ranks();
    const comm::Comm& replicas = world.comm(group.placement.replica_axis());
    for (const engine::ShardPiece& piece : group.spec.updated_without_gradient
                                               ? group.pieces(world.rank() % stage_ranks, stage_ranks)
                                               : group.pieces(replicas.rank(), replicas.size())) {
      const Shape& shape = piece.tensor->shape;
      add(saved_name(kWeights, piece), shape, piece.begin, piece.end,
          chunked_producer(piece, [&group](int64_t begin, int64_t end) { return group.weights.read(begin, end); }));
      if (group.spec.updated_without_gradient) continue;
      for (const auto& [kind, member] : kMoments) {
        add(saved_name(kind, piece), shape, piece.begin, piece.end,
            chunked_producer(piece, [&moment = group.*member](int64_t begin, int64_t end) {
              return moment
                  .over([&](const ops::OffloadBuffer& offload_buffer) { return offload_buffer.read(begin, end); })
                  .decoded();
            }));
      }
    }
  }
  const Tensor words = residual_words(store);
  if (words.defined()) {
    add(residuals_name(store.strategy(), world.rank()), {words.numel()}, 0, words.numel(),
        [words](const TensorSink& sink) { sink(words); });
  }
  return {.image = {std::move(tensors), DType::f32}, .tensors = std::move(ranges)};
}

Checkpoint::Checkpoint(Path folder, comm::Comm& everyone, Json manifest) : folder_(std::move(folder)) {
  Json damage;
  try {
    open_files(manifest.is_null() ? read_manifest(folder_) : std::move(manifest), everyone);
  } catch (const DamagedCheckpoint& error) {
    damage = error.what();
  }
  for (const Json& found : comm::all_gather(everyone, damage)) {
    if (found.is_string()) throw DamagedCheckpoint("{}", found.get<std::string>());
  }
}

void Checkpoint::open_files(Json manifest, const comm::Comm& everyone) try {
  std::map<std::string, StoredTensors> files;
  for (const auto& [file, hash] : manifest["files"].items()) {
    const bool verifies_file = std::ssize(files) % everyone.size() == everyone.rank();
    if (verifies_file && hash != hash_of_file(folder_ / file)) throw InputError("{} does not match its checksum", file);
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
      piece.end += covered;
      covered = piece.end;
      tensor.pieces.push_back(piece);
    }
    if (covered != element_count(tensor.shape)) throw InputError("its shards do not cover all of {}", name);
  }
  run_ = std::move(manifest["run"]);
} catch (const UnreadableFile&) {
  // This is not reported as damage, since resuming from an older checkpoint would delete this one.
  throw;
} catch (const InputError& error) {
  throw damaged(folder_, error.what());
}

StoredTensors Checkpoint::weights() const {
  StoredTensors weights;
  for (const auto& [name, tensor] : tensors_) {
    if (name.starts_with(kWeights)) weights[name.substr(kWeights.size() + 1)] = tensor;
  }
  return weights;
}

const StoredTensor& Checkpoint::find(std::string_view kind, const engine::ShardPiece& piece) const {
  const auto found = tensors_.find(saved_name(kind, piece));
  if (found == tensors_.end() || found->second.shape != piece.tensor->shape)
    throw InputError("{}: has no {} of shape {}", folder_, saved_name(kind, piece), piece.tensor->shape);
  return found->second;
}

void Checkpoint::restore(const engine::ParamStore& store) const {
  for (const engine::ParamGroup& group : store.groups()) {
    if (!group.is_trained_here() && !group.is_steered_here()) continue;
    store.fill_weights(group, [&](const engine::ShardPiece& piece, const Tensor& into) {
      find(kWeights, piece).read(piece.begin, into);
    });
    if (group.spec.updated_without_gradient) continue;
    // Moments are restored in chunks of the shard, since a block of 8-bit moments may span two tensors.
    for (int64_t begin = 0; begin < group.placement.shard_elements; begin += kStagedElements) {
      const int64_t end = std::min(begin + kStagedElements, group.placement.shard_elements);
      for (const auto& [kind, member] : kMoments) {
        const Tensor staged = at::zeros({end - begin});
        for (const engine::ShardPiece& piece : group.pieces_within(begin, end))
          find(kind, piece).read(piece.begin, piece.in(staged, begin));
        (group.*member).write(begin, staged);
      }
    }
  }
}

bool Checkpoint::restore_residuals(const engine::ParamStore& store, int rank) const {
  const Tensor words = residual_words(store);
  if (!words.defined()) return true;
  const auto found = tensors_.find(residuals_name(store.strategy(), rank));
  if (found == tensors_.end() || found->second.shape != Shape{words.numel()}) return false;
  found->second.read(0, words);
  return true;
}

}  // namespace braid::checkpoint
