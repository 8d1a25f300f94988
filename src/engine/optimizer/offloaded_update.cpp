#include "engine/optimizer/offloaded_update.h"

#include "base/arithmetic.h"

namespace braid::engine {
namespace {

class SlicedUpdate {
 public:
  SlicedUpdate(const Tensor& buffers, Tier update_tier, comm::World& world)
      : buffers_(buffers.view({kSlicesInFlight, -1})), update_tier_(update_tier), world_(world) {}

  // Starts reading a slice. It reuses the oldest slice's buffer, once that slice has been written back.
  void begin(const ParamGroup& group, int64_t begin, int64_t end) {
    const int64_t slot = begun_ % kSlicesInFlight;
    ++begun_;
    std::vector<SliceCopy> reads;
    std::vector<SliceCopy> writes;
    int64_t used = 0;
    const ShardSlice slice(group, begin, end, [&](const ops::OffloadBuffer& offload_buffer) {
      if (offload_buffer.tier() == update_tier_) return offload_buffer.read(begin, end);
      const int64_t bytes = offload_buffer.bytes_for(end - begin);
      const SliceCopy slice_copy{offload_buffer, begin,
                                 buffers_[slot].narrow(0, used, bytes).view(offload_buffer.type())};
      used += round_up(bytes, 64);
      if (&offload_buffer != &group.rounded) reads.push_back(slice_copy);
      if (&offload_buffer != &group.gradients) writes.push_back(slice_copy);
      return slice_copy.tensor;
    });
    in_flight_.push_back({.slice = slice,
                          .read = enqueue_copies(StreamId::inbound, std::move(reads), written_[slot]),
                          .writes = std::move(writes),
                          .slot = slot});
  }

  int64_t waiting() const { return std::ssize(in_flight_); }

  void finish_oldest(const std::function<void(const ShardSlice&)>& update) {
    InFlight& oldest = in_flight_.front();
    oldest.read.wait();
    update(oldest.slice);
    written_[oldest.slot] = enqueue_copies(StreamId::outbound, std::move(oldest.writes), {});
    in_flight_.pop_front();
  }

  void wait_for_writes() const {
    for (const ops::Stream::Fence& fence : written_) fence.wait();
  }

 private:
  struct SliceCopy {
    ops::OffloadBuffer offload_buffer;
    int64_t begin;
    Tensor tensor;
  };

  struct InFlight {
    ShardSlice slice;
    ops::Stream::Fence read;
    std::vector<SliceCopy> writes;
    int64_t slot;
  };

  ops::Stream::Fence enqueue_copies(StreamId stream, std::vector<SliceCopy> copies, ops::Stream::Fence after) {
    return world_.stream(stream).push(
        [stream, copies = std::move(copies), after = std::move(after), &delay_hook = world_.delay_hook] {
          after.wait();
          if (delay_hook) delay_hook(stream);
          for (const auto& [offload_buffer, begin, tensor] : copies) {
            if (stream == StreamId::inbound) {
              offload_buffer.read(begin, tensor);
            } else {
              offload_buffer.write(begin, tensor);
            }
          }
        });
  }

  Tensor buffers_;
  Tier update_tier_;
  comm::World& world_;
  int64_t begun_ = 0;
  std::deque<InFlight> in_flight_;
  std::array<ops::Stream::Fence, kSlicesInFlight> written_;
};

}  // namespace

void update_offloaded(ops::Context& context, const ParamStore& store, std::span<const int> groups,
                      const AdamW& optimizer, double norm, comm::World& world) {
  const Tier update_tier = std::min(store.strategy().optimizer, Tier::host);
  const bool updates_on_host = update_tier == Tier::host && !context.device().is_cpu();
  const BufferSizes& sizes = store.buffer_sizes();
  Tensor buffers = updates_on_host ? Tensor() : context.empty({sizes.update_bytes()}, at::kByte);
  if (context.dry()) return;
  if (updates_on_host) buffers = ops::staging_for(context.device(), {sizes.update_bytes()}, at::kByte);

  ops::Context host(c10::kCPU, ops::KernelChoice::fastest);
  const auto update = [&](const ShardSlice& slice) { optimizer.update(updates_on_host ? host : context, slice, norm); };
  SlicedUpdate slices(buffers, update_tier, world);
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
