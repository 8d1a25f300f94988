#include "backend/comm/gloo.h"

#include <ATen/ops/empty_like.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "backend/comm/store.h"
#include "backend/device/cuda/cuda.h"

namespace braid::comm {
namespace {

using Gloo = c10d::ProcessGroupGloo;

class GlooComm final : public Comm {
 public:
  GlooComm(c10::intrusive_ptr<c10d::Backend> backend, std::vector<int> members)
      : Comm(backend->getRank(), backend->getSize()), backend_(std::move(backend)), members_(std::move(members)) {}

 private:
  // Gloo handles only host memory, so an accelerator's tensors are staged on the host.
  void transfer(const Transfers& sends, const Transfers& receives) override {
    Transfers on_host;
    for (const auto& [peer, tensor] : receives)
      on_host.push_back({peer, tensor.is_cpu() ? tensor : at::empty_like(tensor, at::kCPU)});
    for (const auto& [peer, tensor] : sends) on_host.push_back({peer, tensor.cpu()});

    std::vector<c10::intrusive_ptr<c10d::Work>> posted;
    for (const Transfer& one : on_host) {
      std::vector tensors{one.tensor};
      posted.push_back(or_peer_lost(name_of(one.peer), [&] {
        return posted.size() < receives.size() ? backend_->recv(tensors, one.peer, 0)
                                               : backend_->send(tensors, one.peer, 0);
      }));
    }
    for (size_t i = 0; i < posted.size(); ++i)
      or_peer_lost(name_of(on_host[i].peer), [&] { return posted[i]->wait(); });
    for (size_t i = 0; i < receives.size(); ++i) receives[i].tensor.copy_(on_host[i].tensor);
  }

  std::string name_of(int peer) const { return fmt::format("rank {}", members_[peer]); }

  c10::intrusive_ptr<c10d::Backend> backend_;
  std::vector<int> members_;
};

constexpr std::string_view kStore = "the rendezvous store";

}  // namespace

Rendezvous::Rendezvous(const std::string& host, int port, std::optional<int> listener, std::chrono::seconds timeout) {
  c10d::TCPStoreOptions options;
  options.port = port;
  options.isServer = listener.has_value();
  options.masterListenFd = listener;
  options.waitWorkers = false;
  options.timeout = timeout;
  store_ =
      std::make_shared<Store>(or_peer_lost(kStore, [&] { return c10::make_intrusive<c10d::TCPStore>(host, options); }));
}

void Rendezvous::set(const std::string& key, const std::string& value) const {
  or_peer_lost(kStore, [&] { store_->client->set(key, value); });
}

std::optional<std::string> Rendezvous::find(const std::string& key) const {
  return or_peer_lost(kStore, [&] {
    return store_->client->check({key}) ? std::optional(store_->client->get_to_str(key)) : std::nullopt;
  });
}

Connect Rendezvous::gloo(const std::string& generation, int rank, const std::string& address,
                         const std::string& interface) const {
  std::shared_ptr<gloo::transport::Device> device;
  try {
    device = interface.empty() ? Gloo::createDeviceForHostname(address) : Gloo::createDeviceForInterface(interface);
  } catch (const std::exception& error) {
    throw RunError("Gloo cannot listen on {}: {}", interface.empty() ? address : interface, error.what());
  }
  return [=, store = store_](const std::string& name, const std::vector<int>& members) {
    const auto options = Gloo::Options::create(kPeerTimeout);
    options->devices = {device};
    options->threads = 1;
    const auto keys = store->keys_of(generation, name);
    const auto index = static_cast<int>(std::ranges::find(members, rank) - members.begin());
    return std::make_unique<GlooComm>(
        or_peer_lost("the other ranks",
                     [&] { return c10::make_intrusive<Gloo>(keys, index, std::ssize(members), options); }),
        members);
  };
}

std::optional<Connect> Rendezvous::for_device(const std::string& generation, int rank, c10::Device device) const {
  if constexpr (ops::cuda::kBuilt) {
    if (device.is_cuda()) return nccl(generation, rank, device);
  }
  return std::nullopt;
}

}  // namespace braid::comm
