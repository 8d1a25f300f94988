#pragma once

#include <functional>
#include <memory>

#include "backend/device/context.h"
#include "base/specs/batch.h"

namespace braid::comm {

// A process group. A back end implements point-to-point transfer(), and the collectives are built on that unless it
// overrides them. Gloo's own collectives are not used: they copy the whole buffer, and reach a quarter of the speed of
// its send and receive. One thread at a time may use a Comm. On an accelerator, each call is ordered on this thread's
// current stream.
class Comm {
 public:
  struct Transfer {
    int peer;
    Tensor tensor;  // contiguous
  };
  using Transfers = std::vector<Transfer>;

  Comm(int rank, int size) : rank_(rank), size_(size), bytes_sent_(size) {}
  virtual ~Comm() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  // The ranks at this distance around the ring.
  int ahead(int distance) const { return (rank_ + distance) % size_; }
  int behind(int distance) const { return ahead(size_ - distance); }
  // This rank's share of a batch whose tokens are split across the group.
  TokenShard token_shard() const { return {rank_, size_}; }
  int64_t bytes_sent_to(int peer) const { return bytes_sent_[peer]; }

  // Posts all the sends and receives, and returns when all are done. Between two ranks, they are matched in order. A
  // send may block until its receive is posted. Throws PeerLost if a rank has gone.
  void exchange(Transfers sends, Transfers receives);

  // The collectives work in place on a flat buffer, which they split into one shard per rank as own_shard() does.
  Tensor own_shard(const Tensor& whole) const { return whole.tensor_split(size_)[rank_]; }
  virtual void all_gather(const Tensor& whole);
  // Leaves the sum, added in a fixed order, in this rank's shard. Data from other ranks passes through `staging`, which
  // has the buffer's dtype, and the same size on every rank.
  virtual void reduce_scatter(const Tensor& whole, const Tensor& staging);
  // The result is bitwise identical on every rank.
  virtual void all_reduce(const Tensor& whole, const Tensor& staging);

  // Whether calls only enqueue kernels and return, as NCCL's do, rather than block.
  virtual bool enqueues_only() const { return false; }

 protected:
  void count_sent_to_each(int64_t bytes);

 private:
  // Called with at least one transfer, and with no empty tensor.
  virtual void transfer(const Transfers& sends, const Transfers& receives) = 0;

  int rank_;
  int size_;
  std::vector<int64_t> bytes_sent_;
};

// Creates this rank's Comm for a group. `members` are global ranks, and all of them call this with the same arguments.
using Connect = std::function<std::unique_ptr<Comm>(const std::string& name, const std::vector<int>& members)>;

}  // namespace braid::comm
