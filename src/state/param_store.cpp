#include "state/param_store.h"

#include <ATen/ops/empty.h>

#include "core/error.h"
#include "ops/block_codec.h"
#include "ops/draw.h"
#include "ops/rows.h"

namespace braid {
namespace {

static_assert(kGroupAlignment % kernels::kCodedBlock == 0);
constexpr int64_t kLeastStaging = 4 * kernels::kCodedBlock;

// Frozen weights stay as they are stored, unless layers compute in 16 bits. fp32 holds any mix of types exactly.
DType type_of(const GroupSpec& group, DType precision, const StoredTensors& stored) {
  if (group.trainable) return DType::f32;
  if (precision != DType::f32) return precision;
  std::optional<DType> shared;
  for (const TensorSpec& tensor : group.tensors) {
    const auto found = stored.find(tensor.name);
    if (found == stored.end() || shared.value_or(found->second.dtype()) != found->second.dtype()) return DType::f32;
    shared = found->second.dtype();
  }
  return shared.value_or(DType::f32);
}

// Each element is a function of the seed, the tensor's name and its own index, whoever holds it.
void initialise(const ops::Context& context, const ShardPiece& piece, RandomKey seed, const Tensor& values) {
  const Init& init = piece.tensor->init;
  if (init.kind == Init::constant) {
    values.fill_(init.scale);
    return;
  }
  ops::draw(context, seed.with(piece.tensor->name), piece.begin,
            init.kind == Init::normal ? ops::Distribution::normal : ops::Distribution::uniform, init.scale, values);
  const auto start_of = [&](int64_t row) {
    return std::max<int64_t>(0, row * piece.tensor->shape.back() - piece.begin);
  };
  values.slice(0, start_of(init.zero_row), start_of(init.zero_row + 1)).zero_();
}

// What of a tensor lies in the elements [begin, end) of a shard. It may be nothing.
ShardPiece piece_of(const TensorSpec& tensor, const Placement& placement, int shard, int64_t begin, int64_t end) {
  const int64_t shift = shard * placement.shard_elements - tensor.offset;
  const auto within = [&](int64_t at) { return std::clamp<int64_t>(at + shift, 0, tensor.elements()); };
  return {&tensor, within(begin), within(end), std::clamp(within(begin) - shift, begin, end)};
}

Tensor shard_within(const Tensor& whole, const ParamGroup& group) {
  return whole.chunk(group.placement.shards())[group.shard];
}

}  // namespace

std::vector<ShardPiece> ParamGroup::pieces(int part, int parts) const {
  const int64_t size = placement.shard_elements;
  return pieces_within(size * part / parts, size * (part + 1) / parts);
}

std::vector<ShardPiece> ParamGroup::pieces_within(int64_t begin, int64_t end) const {
  std::vector<ShardPiece> found;
  for (const TensorSpec& tensor : spec.tensors) {
    const ShardPiece piece = piece_of(tensor, placement, shard, begin, end);
    if (piece.begin < piece.end) found.push_back(piece);
  }
  return found;
}

Tensor ParamGroup::new_whole_gradients(ops::Context& context) const {
  Tensor whole = context.empty({placement.whole_elements()}, gradients.scalar_type());
  int64_t gap = 0;
  for (const TensorSpec& tensor : spec.tensors) {
    if (gap < tensor.offset) ops::clear(context, whole.slice(0, gap, tensor.offset));
    gap = tensor.offset + tensor.elements();
  }
  ops::clear(context, whole.slice(0, gap));
  return whole;
}

ParamStore::ParamStore(ops::Context& context, const ModelSpec& model, const Strategy& strategy, int rank,
                       const StoredTensors& stored, RandomKey seed)
    : strategy_(strategy), cast_(context) {
  const int stage = strategy.mesh.index(Axis::stage, rank);
  for (const GroupSpec& spec : model.groups) {
    const std::vector<int> stages = stages_holding(static_cast<int>(groups_.size()), model, strategy);
    const Placement placement = place(spec, strategy);
    ParamGroup& group = groups_.emplace_back(spec, placement, placement.shard_on(rank), stages[0], stages[0] == stage);
    if (std::ranges::count(stages, stage) == 0) continue;
    const at::ScalarType type = ops::scalar_type(type_of(spec, strategy.precision, stored));
    const bool whole = placement.weights == Lifetime::run;
    if (whole) {
      group.whole_weights =
          context.zeros({placement.whole_elements()}, placement.rounded ? ops::scalar_type(strategy.precision) : type);
      (placement.rounded ? group.rounded : group.weights) = shard_within(group.whole_weights, group);
    }
    if (!group.weights.defined()) group.weights = context.zeros({placement.shard_elements}, type);
    if (context.dry()) continue;
    for (const ShardPiece& piece : group.pieces()) {
      const auto found = stored.find(piece.tensor->name);
      if (found == stored.end()) {
        initialise(context, piece, seed, piece.in(group.weights));
      } else {
        found->second.read(piece.begin, piece.in(group.weights));
      }
    }
  }
  if (!context.dry()) round_weights();
}

void ParamStore::round_weights() const {
  for (const ParamGroup& group : groups_) {
    if (group.rounded.defined()) cast_(group.weights, group.rounded);
  }
}

void ParamStore::prepare_to_train(ops::Context& context) {
  const at::ScalarType type = ops::scalar_type(strategy_.gradient_type);
  // Over all stages, since tied ones must cut their buffers alike.
  int64_t largest_part = kLeastStaging;
  for (ParamGroup& group : groups_) {
    const Placement& placement = group.placement;
    largest_part = std::max(largest_part, placement.part_elements());
    if (!group.is_trained_here()) continue;
    const bool whole = placement.gradients == Lifetime::run;
    if (whole) group.whole_gradients = context.zeros({placement.whole_elements()}, type);
    group.gradients =
        whole ? shard_within(group.whole_gradients, group) : context.zeros({placement.shard_elements}, type);
    group.first_moments = {context, ops::Moment::first, strategy_.moment_type, placement.shard_elements};
    group.second_moments = {context, ops::Moment::second, strategy_.moment_type, placement.shard_elements};
  }
  // A CPU adds a piece while it is in cache. An accelerator pays for each launch.
  const int64_t most_staged = context.device().is_cpu() ? kStagedElements : 8 * kStagedElements;
  for (const Axis axis : {Axis::shard, Axis::node, Axis::replica, Axis::ends}) {
    if (strategy_.mesh.size(axis) > 1) staging_[axis] = context.zeros({std::min(largest_part, most_staged)}, type);
  }
  if (strategy_.int4_gradients) make_residuals(context);
}

void ParamStore::clear_spoilt_gradients(ops::Context& context) const {
  if (!residuals_.defined()) return;
  ops::clear(context, residuals_);
  for (const ParamGroup& group : groups_) {
    if (group.whole_gradients.defined()) ops::clear(context, group.whole_gradients);
  }
}

void ParamStore::make_residuals(ops::Context& context) {
  std::vector<std::pair<Tensor*, Shape>> wanted;
  int64_t bytes = 0;
  for (ParamGroup& group : groups_) {
    if (!group.is_trained_here()) continue;
    const auto want = [&](Axis hop, int ranks, int64_t sent_to_each) {
      wanted.emplace_back(&group.residuals[hop], Shape{ranks - 1, ops::BlockCodec::residual_bytes(sent_to_each)});
      bytes += element_count(wanted.back().second);
    };
    want(Axis::shard, group.placement.parts, group.placement.part_elements());
    want(Axis::node, group.placement.nodes, group.placement.shard_elements);
  }
  residuals_ = context.zeros({bytes}, at::kByte);
  int64_t offset = 0;
  for (const auto& [tensor, shape] : wanted) {
    *tensor = residuals_.narrow(0, offset, element_count(shape)).view(shape);
    offset += element_count(shape);
  }
}

Tensor ParamStore::collect(Comm& everyone, const std::string& name) const {
  for (const ParamGroup& group : groups_) {
    const auto tensor = std::ranges::find(group.spec.tensors, name, &TensorSpec::name);
    if (tensor == group.spec.tensors.end()) continue;
    const Placement& placement = group.placement;
    const auto piece_in = [&](int shard) { return piece_of(*tensor, placement, shard, 0, placement.shard_elements); };
    const auto holder = [&](int shard) {
      return group.home_stage * strategy_.mesh.stage_ranks() + placement.rank_with(shard);
    };
    const bool holds = holder(group.shard) == everyone.rank();
    Tensor own = holds ? piece_in(group.shard).in(group.weights) : Tensor();
    if (everyone.rank() > 0) {
      if (holds) everyone.exchange({{0, own.cpu()}}, {});
      return {};
    }
    if (holds && own.numel() == tensor->elements()) return own;
    Tensor whole = at::empty({tensor->elements()}, at::kFloat);
    Comm::Transfers receives;
    for (int shard = 0; shard < placement.shards(); ++shard) {
      const Tensor into = whole.slice(0, piece_in(shard).begin, piece_in(shard).end);
      if (holder(shard) == 0) into.copy_(own);
      if (holder(shard) != 0) receives.push_back({holder(shard), into});
    }
    everyone.exchange({}, std::move(receives));
    return whole;
  }
  throw std::logic_error(fmt::format("internal error: the model has no tensor {}", name));
}

}  // namespace braid
