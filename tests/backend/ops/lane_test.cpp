#include "backend/device/lane.h"

#include <future>
#include <vector>

#include <gtest/gtest.h>

namespace braid::ops {
namespace {

TEST(Lane, RunsBesideTheCallerInOrderAndLetsGoOfEachTask) {
  Lane lane;
  std::promise<void> gate;
  std::vector<int> order;
  const auto held = std::make_shared<int>(2);
  lane.push([&] { gate.get_future().wait(); });
  lane.push([&] { order.push_back(1); });
  const Lane::Fence last = lane.push([&order, held] { order.push_back(*held); });
  order.push_back(0);
  gate.set_value();
  last.wait();
  EXPECT_EQ(order, (std::vector{0, 1, 2}));
  EXPECT_EQ(held.use_count(), 1);
}

TEST(Lane, AFailureReachesEveryLaterFence) {
  Lane lane;
  bool ran = false;
  lane.push([] { throw std::range_error("first"); });
  EXPECT_THROW(lane.push([&] { ran = true; }).wait(), std::range_error);
  EXPECT_FALSE(ran);
}

TEST(Lane, OneThatEndsWithWorkUndoneDoesNotLeaveItsFencesWaiting) {
  Lane::Fence never_run;
  {
    Lane lane;
    lane.push([] { std::this_thread::sleep_for(std::chrono::milliseconds(300)); });
    never_run = lane.push([] {});
  }
  EXPECT_THROW(never_run.wait(), std::runtime_error);
}

}  // namespace
}  // namespace braid::ops
