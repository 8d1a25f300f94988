#include <bit>

#include <ATen/Context.h>
#include <torch/csrc/cuda/nccl.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "backend/comm/store.h"

namespace braid::comm {
namespace {

using Nccl = c10d::ProcessGroupNCCL;

// Options that run a collective on this thread's current stream. On c10d's own stream, the allocator would hold each
// buffer until the GPU had caught up.
template <typename Options>
Options on_this_stream() {
  Options options;
  options.asyncOp = false;
  return options;
}

class NcclComm final : public Comm {
 public:
  explicit NcclComm(c10::intrusive_ptr<Nccl> backend)
      : Comm(backend->getRank(), backend->getSize()), backend_(std::move(backend)) {}
  ~NcclComm() override { backend_->shutdown(); }

  bool enqueues_only() const override { return true; }

  void all_gather(const Tensor& whole) override {
    if (whole.numel() % size() != 0) return Comm::all_gather(whole);
    Tensor all = whole;
    Tensor own = own_shard(whole);
    count_sent_to_each(static_cast<int64_t>(own.nbytes()));
    backend_->_allgather_base(all, own, on_this_stream<c10d::AllgatherOptions>());
  }

  void reduce_scatter(const Tensor& whole, const Tensor& staging) override {
    if (whole.numel() % size() != 0 || needs_fixed_order()) return Comm::reduce_scatter(whole, staging);
    Tensor all = whole;
    Tensor own = own_shard(whole);
    count_sent_to_each(static_cast<int64_t>(own.nbytes()));
    backend_->_reduce_scatter_base(own, all, on_this_stream<c10d::ReduceScatterOptions>());
  }

  void all_reduce(const Tensor& whole, const Tensor& staging) override {
    if (needs_fixed_order()) return Comm::all_reduce(whole, staging);
    std::vector tensors{whole};
    count_sent_to_each(2 * static_cast<int64_t>(whole.nbytes()) / size());
    backend_->allreduce(tensors, on_this_stream<c10d::AllreduceOptions>());
  }

 private:
  // NCCL's reduction order depends on the topology that it detects.
  static bool needs_fixed_order() { return at::globalContext().deterministicAlgorithms(); }

  void transfer(const Transfers& sends, const Transfers& receives) override {
    namespace nccl = torch::cuda::nccl;
    auto* communicator = std::bit_cast<nccl::ncclComm_t>(backend_->getCommPtr());
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    const nccl::AutoNcclGroup together;
    for (const auto& [peer, tensor] : sends) nccl::send(tensor, communicator, stream, peer);
    for (auto [peer, tensor] : receives) nccl::recv(tensor, communicator, stream, peer);
  }

  c10::intrusive_ptr<Nccl> backend_;
};

}  // namespace

Connect Rendezvous::nccl(const std::string& generation, int rank, c10::Device device) const {
  // If LibTorch's NCCL is newer than the header, c10d would write past the end of this build's ncclConfig_t.
  if (const uint64_t used = torch::cuda::nccl::version(); used >> 16 > (NCCL_MAJOR << 16 | NCCL_MINOR)) {
    throw RunError("Braid was built with the header of NCCL {}.{}, and LibTorch with {}.{}; set NCCL_INCLUDE_DIR",
                   NCCL_MAJOR, NCCL_MINOR, used >> 32, used >> 16 & 0xFFFF);
  }
  return [=, store = store_](const std::string& name, const std::vector<int>& members) {
    const auto options = Nccl::Options::create(true);
    options->timeout = kPeerTimeout;
    options->config.blocking = 1;
    const auto index = static_cast<int>(std::ranges::find(members, rank) - members.begin());
    try {
      auto backend =
          c10::make_intrusive<Nccl>(store->keys_of(generation, "nccl-" + name), index, std::ssize(members), options);
      // Connects now, while all members take part: the first call may be an exchange, which involves only some.
      backend->setBoundDeviceId(device);
      backend->eagerConnectSingleDevice(device);
      return std::make_unique<NcclComm>(std::move(backend));
    } catch (const c10::Error& error) {
      throw RunError("NCCL could not connect the ranks: {}", error.what_without_backtrace());
    }
  };
}

}  // namespace braid::comm
