#include "engine/optimizer/offloaded_update.h"

#include "base/arithmetic.h"

namespace braid::engine {
namespace {

class SlicedUpdate {
 public:
  SlicedUpdate(const Tensor& buffers, Tier place, comm::World& world)
      : buffers_(buffers.view({kSlicesInFlight, -1})), place_(place), world_(world) {}

  // Starts reading a slice, into the buffer of the oldest one once that is written.
  void begin(const ParamGroup& group, int64_t begin, int64_t end) {
    const int64_t turn = begun_++ % kSlicesInFlight;
    std::vector<Cargo> reads;
    std::vector<Cargo> writes;
    int64_t used = 0;
    const ShardSlice slice(group, begin, end, [&](const ops::OffloadBuffer& offload_buffer) {
      if (offload_buffer.tier() == place_) return offload_buffer.read(begin, end);
      const int64_t bytes = offload_buffer.bytes_for(end - begin);
      const Cargo cargo{offload_buffer, begin, buffers_[turn].narrow(0, used, bytes).view(offload_buffer.type())};
      used += round_up(bytes, 64);
      if (&offload_buffer != &group.rounded) reads.push_back(cargo);
      if (&offload_buffer != &group.gradients) writes.push_back(cargo);
      return cargo.tensor;
    });
    in_flight_.push_back({slice, carry(StreamId::inbound, std::move(reads), written_[turn]), std::move(writes), turn});
  }

  int64_t waiting() const { return std::ssize(in_flight_); }

  void finish_oldest(const std::function<void(const ShardSlice&)>& update) {
    InFlight& oldest = in_flight_.front();
    oldest.read.wait();
    update(oldest.slice);
    written_[oldest.turn] = carry(StreamId::outbound, std::move(oldest.writes), {});
    in_flight_.pop_front();
  }

  void wait_for_writes() const {
    for (const ops::Stream::Fence& fence : written_) fence.wait();
  }

 private:
  struct Cargo {
    ops::OffloadBuffer offload_buffer;
    int64_t begin;
    Tensor tensor;
  };

  struct InFlight {
    ShardSlice slice;
    ops::Stream::Fence read;
    std::vector<Cargo> writes;
    int64_t turn;
  };

  ops::Stream::Fence carry(StreamId stream, std::vector<Cargo> all, ops::Stream::Fence after) {
    return world_.stream(stream).push(
        [stream, all = std::move(all), after = std::move(after), &disturb = world_.disturb] {
          after.wait();
          if (disturb) disturb(stream);
          for (const auto& [offload_buffer, begin, tensor] : all)
            stream == StreamId::inbound ? offload_buffer.read(begin, tensor) : offload_buffer.write(begin, tensor);
        });
  }

  Tensor buffers_;
  Tier place_;
  comm::World& world_;
  int64_t begun_ = 0;
  std::deque<InFlight> in_flight_;
  std::array<ops::Stream::Fence, kSlicesInFlight> written_;
};

}  // namespace

void update_offloaded(ops::Context& context, const ParamStore& store, std::span<const int> groups,
                      const AdamW& optimizer, double norm, comm::World& world) {
  const Tier place = std::min(store.strategy().optimizer, Tier::host);
  const bool beside_device = place == Tier::host && !context.device().is_cpu();
  const BufferSizes& sizes = store.buffer_sizes();
  Tensor buffers = beside_device ? Tensor() : context.empty({sizes.update_bytes()}, at::kByte);
  if (context.dry()) return;
  if (beside_device) buffers = ops::staging_for(context.device(), {sizes.update_bytes()}, at::kByte);

  ops::Context host(c10::kCPU, ops::KernelChoice::fastest);
  const auto update = [&](const ShardSlice& slice) { optimizer.update(beside_device ? host : context, slice, norm); };
  SlicedUpdate slices(buffers, place, world);
  for (const int index : groups) {
    const ParamGroup& group = store.groups()[index];
    const int64_t elements = group.placement.shard_elements;
    for (int64_t begin = 0; begin < elements; begin += sizes.slice_elements) {
      slices.begin(group, begin, std::min(begin + sizes.slice_elements, elements));
      if (slices.waiting() > 1) slices.finish_oldest(update);
    }
  }
  slices.finish_oldest(update);
  slices.wait_for_writes();
}

}  // namespace braid::engine
