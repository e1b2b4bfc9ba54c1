// Runs a kernel's blocks one after another, and turns its faults into messages. One call runs at a time.
//
// Each warp goes as far as it can before the next starts, and the order of blocks, warps and threads
// alternates. Code that lacks a barrier therefore reads too early in one order or too late in the other.

#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <ucontext.h>

#include "shim.h"

Index threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 256 << 10;

enum State { AT_SHUFFLE, AT_BARRIER, FINISHED };

struct Fiber {
  jmp_buf start, paused;
  bool exists, begun;
  State state;
  int line, distance;
  unsigned long long given, taken;
};

Fiber fibers[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
jmp_buf scheduler;
sigjmp_buf escape;
thread_local bool running;
const char* problem;
const Kernel* kernel;
const Argument* arguments;

[[noreturn]] void fail(const char* message) {
  problem = message;
  siglongjmp(escape, 1);
}

void on_signal(int number) {
  if (!running) {
    signal(number, SIG_DFL);  // another thread's fault, which recurs when this returns
    return;
  }
  fail(number == SIGSEGV || number == SIGBUS
           ? "an illegal memory access was encountered"
           : "undefined behaviour: a misaligned address, an overrun of shared memory or invalid arithmetic");
}

void fiber_main() {
  if (_setjmp(fibers[threadIdx.x].start)) {
    kernel->thread(arguments);
    fibers[threadIdx.x].state = FINISHED;
  }
  _longjmp(scheduler, 1);
}

// makecontext provides the stack. Switches use _longjmp, which unlike swapcontext makes no system call.
void create(unsigned thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = stacks[thread];
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fiber_main, 0);
  threadIdx.x = thread;
  fibers[thread].exists = true;
  if (!_setjmp(scheduler)) setcontext(&context);
}

void resume(unsigned thread) {
  Fiber& fiber = fibers[threadIdx.x = thread];
  jmp_buf& place = fiber.begun ? fiber.paused : fiber.start;
  fiber.begun = true;
  if (!_setjmp(scheduler)) _longjmp(place, 1);
}

void wait(State state, int line) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  fiber.line = line;
  if (!_setjmp(fiber.paused)) _longjmp(scheduler, 1);
}

unsigned nth(unsigned i, unsigned count, bool backwards) { return backwards ? count - 1 - i : i; }

// Where some threads have stopped, which must be the same place for all.
State meeting(const Fiber* group, unsigned count) {
  for (unsigned i = 1; i < count; ++i)
    if (group[i].state != group->state || (group->state != FINISHED && group[i].line != group->line))
      fail("threads diverged at a barrier or a shuffle");
  return group->state;
}

void run_warp(unsigned first, bool backwards) {
  Fiber* lanes = fibers + first;
  const unsigned count = blockDim.x - first < WARP ? blockDim.x - first : WARP;
  for (;;) {
    for (unsigned i = 0; i < count; ++i) resume(first + nth(i, count, backwards));
    if (meeting(lanes, count) != AT_SHUFFLE) return;
    if (count < WARP) fail("a shuffle names threads that the block lacks");
    for (unsigned i = 0; i < WARP; ++i) lanes[i].taken = lanes[(i ^ lanes[i].distance) % WARP].given;
  }
}

void run_block(bool backwards) {
  const unsigned threads = blockDim.x, warps = (threads + WARP - 1) / WARP;
  if (kernel->shared) memset(kernel->shared, 0xff, kernel->shared_end - kernel->shared);  // NaN in every float
  if (!kernel->waits) {
    for (unsigned i = 0; i < threads; ++i) {
      threadIdx.x = nth(i, threads, backwards);
      kernel->thread(arguments);
    }
    return;
  }
  for (unsigned i = 0; i < threads; ++i) {
    if (!fibers[i].exists) create(i);
    fibers[i].begun = false;
  }
  do {
    for (unsigned i = 0; i < warps; ++i) run_warp(nth(i, warps, backwards) * WARP, backwards);
  } while (meeting(fibers, threads) != FINISHED);
}

}  // namespace

struct Launch {
  const Kernel* kernel;
  const Argument* arguments;
  unsigned long long blocks, threads, backwards;
};

extern "C" {

void standin_barrier(int line) { wait(AT_BARRIER, line); }

void standin_shuffle(unsigned mask, void* value, int size, int distance, int line) {
  if (mask != 0xffffffffu) fail("the stand-in shuffles only whole warps");
  Fiber& fiber = fibers[threadIdx.x];
  memcpy(&fiber.given, value, size);
  fiber.distance = distance;
  wait(AT_SHUFFLE, line);
  memcpy(value, &fiber.taken, size);
}

void standin_launch(const Launch* launch) {
  kernel = launch->kernel;
  arguments = launch->arguments;
  gridDim.x = launch->blocks;
  blockDim.x = launch->threads;
  for (unsigned i = 0; i < gridDim.x; ++i) {
    blockIdx.x = nth(i, gridDim.x, launch->backwards);
    run_block((i + launch->backwards) % 2);
  }
}

// Calls `work`, and returns null or what went wrong.
const char* standin_run(void (*work)(void*), void* job) {
  constexpr int COUNT = 5, SIGNALS[COUNT] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
  struct sigaction handler = {}, before[COUNT];
  handler.sa_handler = on_signal;
  for (int i = 0; i < COUNT; ++i) sigaction(SIGNALS[i], &handler, &before[i]);
  problem = nullptr;
  running = true;
  if (!sigsetjmp(escape, 1)) work(job);
  running = false;
  for (int i = 0; i < COUNT; ++i) sigaction(SIGNALS[i], &before[i], nullptr);
  return problem;
}
}
