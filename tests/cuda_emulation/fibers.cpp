#include <ucontext.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, gridDim;

namespace emulation {
namespace {

constexpr unsigned kWarp = 32;
constexpr size_t kStackBytes = 128 * 1024;
// Any other state is the source line of the barrier at which the thread waits.
enum State { kReady = 0, kShuffling = -1, kDone = -2 };

struct Fiber {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(kStackBytes);
  int state, distance;
  double offered, received;
};

std::vector<Fiber> fibers;
ucontext_t scheduler;
const std::function<void()>* current_kernel;

void pause(int state) {
  fibers[threadIdx.x].state = state;
  swapcontext(&fibers[threadIdx.x].context, &scheduler);
}

void enter() {
  (*current_kernel)();
  fibers[threadIdx.x].state = kDone;
}

bool all_in(int state, unsigned begin, unsigned end) {
  return std::all_of(fibers.begin() + begin, fibers.begin() + end,
                     [state](const Fiber& fiber) { return fiber.state == state; });
}

// Lets one warp run ahead through its shuffles, until it reaches a barrier or the end.
void run_warp(unsigned first, bool backwards) {
  while (true) {
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      threadIdx.x = first + (backwards ? kWarp - 1 - lane : lane);
      swapcontext(&scheduler, &fibers[threadIdx.x].context);
    }
    if (!all_in(kShuffling, first, first + kWarp)) return;
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      const unsigned source = lane + fibers[first + lane].distance;
      fibers[first + lane].received = fibers[first + (source < kWarp ? source : lane)].offered;
    }
  }
}

void prepare(Fiber& fiber) {
  getcontext(&fiber.context);
  fiber.context.uc_stack.ss_sp = fiber.stack.data();
  fiber.context.uc_stack.ss_size = kStackBytes;
  fiber.context.uc_link = &scheduler;
  makecontext(&fiber.context, enter, 0);
  fiber.state = kReady;
}

void run_block(unsigned threads, bool backwards) {
  for (Fiber& fiber : fibers) prepare(fiber);
  while (fibers[0].state != kDone) {
    for (unsigned first = 0; first < threads; first += kWarp) {
      run_warp(backwards ? threads - kWarp - first : first, backwards);
    }
    if (!all_in(fibers[0].state, 0, threads)) {
      throw std::runtime_error("the threads of a block diverged at a barrier or a shuffle");
    }
  }
}

}  // namespace

void run(dim3 grid, dim3 block, const std::function<void()>& kernel) {
  if (grid.x == 0) throw std::runtime_error("a launch needs at least one block");
  fibers.resize(block.x);
  current_kernel = &kernel;
  gridDim = grid;
  for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) run_block(block.x, blockIdx.x % 2);
}

void barrier(int line) { pause(line); }

double shuffle_down(double value, int distance) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.offered = value;
  fiber.distance = distance;
  pause(kShuffling);
  return fiber.received;
}

}  // namespace emulation
