#include "base/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "base/errors.h"
#include "base/float_mode.h"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace pgcore {
namespace {

using namespace std::chrono_literals;

constexpr size_t kWakeCost = 40'000;
constexpr size_t kAlwaysWorthSharing = 100'000'000;  // far longer than a lost time slice
constexpr auto kSpinTime = 300us;
constexpr auto kInterruptPeriod = 50ms;
constexpr auto kMaxCredit = 4ms;
constexpr auto kMaxTimeAlone = 200ms;

struct Cancelled : std::exception {};

// Spins for about kSpinTime. False if it gave up. Only idle workers offer their core to others:
// on a busy machine it stays away for milliseconds.
template <class Ready>
bool spin_until(Ready ready, bool yielding) {
  std::optional<std::chrono::steady_clock::time_point> deadline;
  while (true) {
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
#if defined(__x86_64__) || defined(_M_X64)
      _mm_pause();
#else
      asm volatile("isb");
#endif
    }
    const auto now = std::chrono::steady_clock::now();
    if (!deadline) deadline = now + kSpinTime;
    if (now > *deadline) return false;
    if (yielding) std::this_thread::yield();
  }
}

}  // namespace

unsigned fork_count() {
  static std::atomic<unsigned> count{0};
#ifndef _WIN32
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
#endif
  return count;
}

struct ThreadPool::Crew {
  // A worker's own tasks. It takes from the front and thieves from the back, so the same tasks
  // tend to find their data in the same core's cache from one call to the next.
  struct alignas(64) TaskQueue {
    std::atomic<std::uint64_t> range{0};  // begin << 32 | end

    std::optional<size_t> take(bool front) {
      std::uint64_t seen = range.load(std::memory_order_relaxed);
      while (true) {
        const std::uint64_t begin = seen >> 32;
        const std::uint64_t end = seen & 0xffffffff;
        if (begin >= end) return std::nullopt;
        const std::uint64_t rest = front ? seen + (std::uint64_t{1} << 32) : seen - 1;
        if (range.compare_exchange_weak(seen, rest, std::memory_order_acquire)) {
          return front ? begin : end - 1;
        }
      }
    }
  };

  explicit Crew(size_t size) : queues(size) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    stopping = true;
    announce();
    for (auto& thread : threads) thread.join();
  }

  void announce() {
    ++round;
    if (sleepers > 0) {
      const std::scoped_lock lock(mutex);
      wake.notify_all();
    }
  }

  void fail(std::exception_ptr exception) {
    if (!cancelled.exchange(true)) error = std::move(exception);
  }

  size_t work(size_t worker) {
    size_t finished = 0;
    for (size_t offset = 0; offset < queues.size(); ++offset) {
      TaskQueue& queue = queues[(worker + offset) % queues.size()];
      // Holding a task keeps its round open, so `task` and `call` are read only after a take.
      while (const auto index = queue.take(offset == 0)) {
        try {
          if (!cancelled) call(task, *index, worker);
        } catch (...) {
          fail(std::current_exception());
        }
        ++finished;
      }
    }
    if (finished > 0) unfinished -= finished;
    return finished;
  }

  void serve(size_t worker) {
    const FloatMode mode(FloatMode::flushing());
    unsigned seen = 0;
    const auto called = [&] { return round != seen; };
    while (!stopping) {
      if (!spin_until(called, true)) {
        std::unique_lock lock(mutex);
        ++sleepers;
        wake.wait(lock, called);
        --sleepers;
      }
      seen = round;
      work(worker);
    }
  }

  alignas(64) std::atomic<unsigned> round{0};
  const void* task = nullptr;
  Call call = nullptr;
  alignas(64) std::atomic<size_t> unfinished{0};
  alignas(64) std::atomic<bool> cancelled{false};
  std::atomic<bool> stopping{false};
  std::atomic<size_t> sleepers{0};
  unsigned forks = fork_count();
  std::vector<TaskQueue> queues;
  std::vector<std::thread> threads;
  std::exception_ptr error;
  std::mutex mutex;
  std::condition_variable wake;
};

ThreadPool::ThreadPool(size_t threads) {
  require(threads >= 1 && threads <= kMaxThreads, "threads must be between 1 and 1024");
  unpolled_.resize(threads);
}

ThreadPool::~ThreadPool() { forget_crew_after_fork(); }

// A child has none of the threads, and their locks may be held: the crew can only be leaked.
void ThreadPool::forget_crew_after_fork() {
  if (crew_ && crew_->forks != fork_count()) {
    [[maybe_unused]] const Crew* leaked = crew_.release();
  }
}

bool ThreadPool::worth_sharing(size_t cost) {
  // A signal handler can call back in while tasks are out.
  if (threads() == 1 || cost < kHandOffCost || sharing_) return false;
  forget_crew_after_fork();
  if (cost < kWakeCost && (!crew_ || crew_->sleepers > 0)) return false;
  started_ = Clock::now();
  return started_ >= alone_until_ || cost > kAlwaysWorthSharing;
}

// On a busy machine, workers lose their core in mid-task and the caller waits for them. When
// waiting has cost more than sharing has saved, the caller works alone for a while.
void ThreadPool::settle(Clock::time_point own_work_done) {
  const auto now = Clock::now();
  credit_ += (own_work_done - started_) - (now - own_work_done);
  const Clock::duration debt = -credit_;
  if (debt.count() > 0) alone_until_ = now + std::min<Clock::duration>(16 * debt, kMaxTimeAlone);
  credit_ = std::clamp<Clock::duration>(credit_, {}, kMaxCredit);
}

void ThreadPool::start_crew() {
  auto crew = std::make_unique<Crew>(threads());
  try {
    for (size_t worker = 1; worker < threads(); ++worker) {
      crew->threads.emplace_back(&Crew::serve, crew.get(), worker);
    }
  } catch (const std::system_error& error) {
    throw NoThreads("the system allows only " + std::to_string(crew->threads.size() + 1) + " of " +
                    std::to_string(threads()) + " threads (" + error.what() +
                    "); ask for fewer, with threads= or --threads");
  }
  crew_ = std::move(crew);
  credit_ = kMaxCredit;
}

void ThreadPool::share(size_t count, const void* task, Call call) {
  if (!crew_) start_crew();
  Crew& crew = *crew_;
  crew.task = task;
  crew.call = call;
  crew.unfinished.store(count, std::memory_order_relaxed);
  const auto boundary = [&](size_t worker) -> std::uint64_t {
    return (worker * count + threads() - 1) / threads();
  };
  for (size_t worker = 0; worker < threads(); ++worker) {
    crew.queues[worker].range.store(boundary(worker) << 32 | boundary(worker + 1),
                                    std::memory_order_release);
  }
  sharing_ = true;
  crew.announce();
  shared_tasks_ += count - crew.work(0);
  const auto own_work_done = Clock::now();
  wait_for_crew();
  settle(own_work_done);
  sharing_ = false;
  if (crew.cancelled) {
    crew.cancelled = false;
    std::rethrow_exception(std::exchange(crew.error, nullptr));
  }
}

void ThreadPool::wait_for_crew() {
  const auto done = [&] { return crew_->unfinished == 0; };
  if (spin_until(done, false)) return;
  while (!done()) {
    std::this_thread::sleep_for(20us);
    try {
      stop_if_asked(0);
    } catch (...) {
      crew_->fail(std::current_exception());
    }
  }
}

void ThreadPool::stop_if_asked(size_t worker) {
  if (crew_ && crew_->cancelled) throw Cancelled{};
  if (worker != 0 || check_interrupt == nullptr) return;
  const auto now = Clock::now();
  if (now - last_check_ > kInterruptPeriod) {
    last_check_ = now;
    check_interrupt();
  }
}

}  // namespace pgcore
