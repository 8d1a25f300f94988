#include "backend/comm/messages.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>

#include "base/arithmetic.h"
#include "base/json.h"

namespace braid::comm {
namespace {

void send(Comm& comm, const Json& value, int first_peer, int end_peer) {
  std::vector<uint8_t> bytes = Json::to_cbor(value);
  for (const Tensor& tensor : {at::full({1}, std::ssize(bytes), at::kLong),
                               at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte).clone()}) {
    Comm::Transfers sends;
    for (int peer = first_peer; peer < end_peer; ++peer) sends.push_back({peer, tensor});
    comm.exchange(std::move(sends), {});
  }
}

void receive_into(Json& values, Comm& comm, int first_peer, int end_peer) {
  Comm::Transfers receives;
  for (int peer = first_peer; peer < end_peer; ++peer) receives.push_back({peer, at::empty({1}, at::kLong)});
  comm.exchange({}, receives);
  for (Comm::Transfer& receive : receives) receive.tensor = at::empty({receive.tensor.item<int64_t>()}, at::kByte);
  comm.exchange({}, receives);
  for (const auto& [peer, tensor] : receives) {
    const uint8_t* bytes = tensor.const_data_ptr<uint8_t>();
    values.push_back(Json::from_cbor(bytes, bytes + tensor.numel()));
  }
}

}  // namespace

Json gather(Comm& comm, const Json& value) {
  if (comm.rank() > 0) {
    send(comm, value, 0, 1);
    return nullptr;
  }
  Json values = Json::array({value});
  receive_into(values, comm, 1, comm.size());
  return values;
}

Json broadcast(Comm& comm, const Json& value) {
  if (comm.rank() == 0) {
    if (comm.size() > 1) send(comm, value, 1, comm.size());
    return value;
  }
  Json values;
  receive_into(values, comm, 0, 1);
  return std::move(values[0]);
}

Json all_gather(Comm& comm, const Json& value) {
  return broadcast(comm, gather(comm, value));
}

void barrier(Comm& comm) {
  on_any_rank(comm, false);
}

bool on_any_rank(Comm& comm, bool condition) {
  return sum_over_ranks(comm, {condition ? 1.0 : 0.0})[0] > 0;
}

std::vector<double> sum_over_ranks(Comm& comm, std::vector<double> values) {
  const Json all = gather(comm, values);
  for (size_t rank = 1; rank < all.size(); ++rank) {
    for (size_t i = 0; i < values.size(); ++i) values[i] += all[rank].at(i).get<double>();
  }
  return broadcast(comm, values).get<std::vector<double>>();
}

void sum_in_place(Comm& comm, std::span<float> values) {
  if (comm.size() == 1 || values.empty()) return;
  const Tensor whole = at::from_blob(values.data(), {std::ssize(values)}, at::kFloat);
  // Works on a copy, as send() does, since a failed exchange may outlive the caller's memory.
  const Tensor sums = whole.clone();
  comm.all_reduce(sums, at::empty({ceil_div(sums.numel(), comm.size())}, at::kFloat));
  whole.copy_(sums);
}

}  // namespace braid::comm
