#include "backend/comm/comm.h"

namespace braid::comm {

void Comm::exchange(Transfers sends, Transfers receives) {
  for (Transfers* transfers : {&sends, &receives}) {
    std::erase_if(*transfers, [](const Transfer& one) { return one.tensor.numel() == 0; });
  }
  for (const auto& [peer, tensor] : sends) bytes_sent_[peer] += static_cast<int64_t>(tensor.nbytes());
  if (!sends.empty() || !receives.empty()) transfer(sends, receives);
}

void Comm::count_sent_to_each(int64_t bytes) {
  for (int distance = 1; distance < size_; ++distance) bytes_sent_[ahead(distance)] += bytes;
}

void Comm::all_gather(const Tensor& whole) {
  const std::vector<Tensor> parts = whole.tensor_split(size_);
  Transfers sends;
  Transfers receives;
  for (int distance = 1; distance < size_; ++distance) {
    const int peer = ahead(distance);
    sends.push_back({peer, parts[rank_]});
    receives.push_back({peer, parts[peer]});
  }
  exchange(std::move(sends), std::move(receives));
}

void Comm::reduce_scatter(const Tensor& whole, const Tensor& staging) {
  const std::vector<Tensor> parts = whole.tensor_split(size_);
  // Works in chunks, so that received data is added while it is still in cache.
  for (int64_t begin = 0; begin < parts[0].numel(); begin += staging.numel()) {
    const auto chunk = [&](int rank) { return parts[rank].slice(0, begin, begin + staging.numel()); };
    const Tensor arrived = staging.narrow(0, 0, chunk(rank_).numel());
    for (int distance = 1; distance < size_; ++distance) {
      exchange({{ahead(distance), chunk(ahead(distance))}}, {{behind(distance), arrived}});
      chunk(rank_).add_(arrived);
    }
  }
}

void Comm::all_reduce(const Tensor& whole, const Tensor& staging) {
  reduce_scatter(whole, staging);
  all_gather(whole);
}

}  // namespace braid::comm
