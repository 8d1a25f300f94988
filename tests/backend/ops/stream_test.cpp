#include "backend/device/stream.h"

#include <future>
#include <vector>

#include <gtest/gtest.h>

namespace braid::ops {
namespace {

TEST(Stream, RunsBesideTheCallerInOrderAndLetsGoOfEachTask) {
  Stream stream;
  std::promise<void> gate;
  std::vector<int> order;
  const auto held = std::make_shared<int>(2);
  stream.push([&] { gate.get_future().wait(); });
  stream.push([&] { order.push_back(1); });
  const Stream::Fence last = stream.push([&order, held] { order.push_back(*held); });
  order.push_back(0);
  gate.set_value();
  last.wait();
  EXPECT_EQ(order, (std::vector{0, 1, 2}));
  EXPECT_EQ(held.use_count(), 1);
}

TEST(Stream, AFailureReachesEveryLaterFence) {
  Stream stream;
  bool ran = false;
  stream.push([] { throw std::range_error("first"); });
  EXPECT_THROW(stream.push([&] { ran = true; }).wait(), std::range_error);
  EXPECT_FALSE(ran);
}

TEST(Stream, OneThatEndsWithWorkUndoneDoesNotLeaveItsFencesWaiting) {
  Stream::Fence never_run;
  {
    Stream stream;
    stream.push([] { std::this_thread::sleep_for(std::chrono::milliseconds(300)); });
    never_run = stream.push([] {});
  }
  EXPECT_THROW(never_run.wait(), std::runtime_error);
}

}  // namespace
}  // namespace braid::ops
