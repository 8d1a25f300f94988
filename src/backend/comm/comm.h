#pragma once

#include <functional>
#include <memory>

#include "backend/device/context.h"
#include "base/specs/batch.h"

namespace braid::comm {

// A group of ranks. A back end gives it one operation, and the collectives are built on that unless it has better:
// Gloo's own copy the whole buffer, and reach a quarter of the speed of its send and receive. One thread at a time may
// use it. On an accelerator, each call is ordered with the other work of this thread's stream.
class Comm {
 public:
  struct Transfer {
    int peer;
    Tensor tensor;  // dense
  };
  using Transfers = std::vector<Transfer>;

  Comm(int rank, int size) : rank_(rank), size_(size), bytes_sent_(size) {}
  virtual ~Comm() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Around the ring.
  int ahead(int distance) const { return (rank_ + distance) % size_; }
  int behind(int distance) const { return ahead(size_ - distance); }
  // Of a batch whose rows these ranks divide.
  RowShare row_share() const { return {rank_, size_}; }
  int64_t bytes_sent_to(int peer) const { return bytes_sent_[peer]; }

  // Posts them all, and returns when all are done. Between two ranks, they match in order. A send may wait for its
  // receive. PeerLost if a rank has gone.
  void exchange(Transfers sends, Transfers receives);

  // These cut a flat buffer into a part for each rank, as own_part does, and work in place.
  Tensor own_part(const Tensor& whole) const { return whole.tensor_split(size_)[rank_]; }
  virtual void all_gather(const Tensor& whole);
  // Leaves the sum in this rank's part, added in a fixed order. Others' parts pass through `staging`, which has the
  // buffer's type, and the same size on every rank.
  virtual void reduce_scatter(const Tensor& whole, const Tensor& staging);
  // Every rank ends with the same bits.
  virtual void all_reduce(const Tensor& whole, const Tensor& staging);

  // Whether calls return once their kernels are queued.
  virtual bool only_queues() const { return false; }

 protected:
  void count_sent_to_each(int64_t bytes);

 private:
  // No tensor is empty, and there is at least one.
  virtual void transfer(const Transfers& sends, const Transfers& receives) = 0;

  int rank_;
  int size_;
  std::vector<int64_t> bytes_sent_;
};

// Makes this rank's end of a group. All its members, which are ranks of the world, call this with the same arguments.
using Connect = std::function<std::unique_ptr<Comm>(const std::string& name, const std::vector<int>& members)>;

}  // namespace braid::comm
