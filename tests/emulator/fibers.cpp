#include "tests/emulator/fibers.h"

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>

#include <ucontext.h>

namespace emulator {
namespace {

constexpr int kWarp = 32;
constexpr int kMostThreads = 256;

enum class State { ready, at_warp, at_block, ended };

using Place = std::array<void*, 5>;

struct Fiber {
  Place place{};
  State state = State::ended;
  int barriers = 0;
  float offered = 0;
  alignas(16) std::array<char, 1 << 16> stack{};
};

std::array<Fiber, kMostThreads> fibers;
Place scheduler;
const std::function<void()>* body = nullptr;

[[noreturn, gnu::noinline]] void jump_to(Place& place) {
  __builtin_longjmp(place.data(), 1);
}

// swapcontext would make a system call each time.
[[gnu::noinline]] void switch_places(Place& from, Place& to) {
  if (__builtin_setjmp(from.data()) == 0) jump_to(to);
}

void pause_as(State state) {
  Fiber& own = fibers[threadIdx.x];
  own.state = state;
  switch_places(own.place, scheduler);
}

[[noreturn]] void serve() {
  while (true) {
    pause_as(State::ended);
    (*body)();
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_size = fiber.stack.size()};
  makecontext(&context, serve, 0);
  if (__builtin_setjmp(scheduler.data()) == 0) setcontext(&context);
}

unsigned in_order(unsigned index, unsigned count) {
  return reversed ? count - 1 - index : index;
}

// Lets those that wait in `state` go on, and says whether there were any.
bool release(std::span<Fiber> group, State state) {
  const auto waiting = std::ranges::count(group, state, &Fiber::state);
  if (waiting > 0 && waiting < std::ssize(group)) throw std::logic_error("only some threads reached a barrier");
  for (Fiber& fiber : group) fiber.state = fiber.state == state ? State::ready : fiber.state;
  return waiting > 0;
}

void run_warp(unsigned first) {
  do {
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      threadIdx.x = first + in_order(lane, kWarp);
      if (fibers[threadIdx.x].state == State::ready) switch_places(scheduler, fibers[threadIdx.x].place);
    }
  } while (release(std::span(fibers).subspan(first, kWarp), State::at_warp));
}

}  // namespace

void run_grid(int64_t blocks, int threads, const std::function<void()>& kernel) {
  if (threads <= 0 || threads % kWarp != 0 || threads > kMostThreads)
    throw std::logic_error("not a block of whole warps");
  if (body == nullptr) {
    for (threadIdx.x = 0; threadIdx.x < kMostThreads; ++threadIdx.x) start(fibers[threadIdx.x]);
  }
  body = &kernel;
  gridDim.x = blocks;
  blockDim.x = threads;
  const auto block = std::span(fibers).first(threads);
  for (unsigned index = 0; index < gridDim.x; ++index) {
    blockIdx.x = in_order(index, gridDim.x);
    for (Fiber& fiber : block) fiber.barriers = 0;
    release(block, State::ended);
    do {
      for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) run_warp(in_order(warp, blockDim.x / kWarp) * kWarp);
    } while (release(block, State::at_block));
  }
}

void wait_for_block() {
  if (fibers[threadIdx.x].barriers++ != skipped_barrier) pause_as(State::at_block);
}

void wait_for_warp() {
  pause_as(State::at_warp);
}

float shuffle(float value, int lane_mask) {
  fibers[threadIdx.x].offered = value;
  wait_for_warp();
  const float taken = fibers[threadIdx.x ^ lane_mask].offered;
  wait_for_warp();
  return taken;
}

}  // namespace emulator
