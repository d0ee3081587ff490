// A fork-join pool for tasks as short as a few microseconds.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

namespace pgcore {

using std::size_t;

// Differs between a process and its forked child, which has none of the parent's other threads.
unsigned fork_count();

// One thread at a time may call run(). It works too, as worker 0, and takes any task that nobody
// has started, so a busy machine slows the work down and never stalls it. Costs are rough counts
// of cycles: they decide who runs a task, and never what it computes.
class ThreadPool {
 public:
  static constexpr size_t kMaxThreads = 1024;
  // Starting and joining a round takes several cache line transfers, at up to 200 ns each.
  static constexpr size_t kHandOffCost = 8'000;
  // Called on the caller's thread during long work, which it ends by throwing.
  static inline void (*check_interrupt)() = nullptr;

  explicit ThreadPool(size_t threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  [[nodiscard]] size_t threads() const { return unpolled_.size(); }

  // Tasks that have run on other threads than the caller's.
  [[nodiscard]] size_t shared_tasks() const { return shared_tasks_; }

  // Calls task(index, worker) for each index below `count`, and rethrows the first exception.
  template <class Task>
  void run(size_t count, size_t total_cost, const Task& task) {
    if (count > 1 && worth_sharing(total_cost)) {
      share(count, &task, [](const void* erased, size_t index, size_t worker) {
        (*static_cast<const Task*>(erased))(index, worker);
      });
    } else {
      for (size_t index = 0; index < count; ++index) task(index, size_t{0});
    }
  }

  // Long tasks call this where they can stop and hold nothing in their worker's scratch.
  void poll(size_t worker, size_t cost) {
    size_t& unpolled = unpolled_[worker].cost;
    unpolled += cost;
    if (unpolled > kPollCost) {
      unpolled = 0;
      stop_if_asked(worker);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Call = void (*)(const void*, size_t, size_t);
  static constexpr size_t kPollCost = 1'000'000;
  struct Crew;
  struct alignas(256) Unpolled {
    size_t cost = 0;
  };

  bool worth_sharing(size_t cost);
  void start_crew();
  void share(size_t count, const void* task, Call call);
  void wait_for_crew();
  void settle(Clock::time_point own_work_done);
  void stop_if_asked(size_t worker);
  void forget_crew_after_fork();

  std::vector<Unpolled> unpolled_;
  std::unique_ptr<Crew> crew_;  // started on first use
  bool sharing_ = false;
  size_t shared_tasks_ = 0;
  Clock::time_point last_check_;
  Clock::time_point started_;
  Clock::time_point alone_until_;
  Clock::duration credit_{};
};

// The whole pool, or only the worker whose task this is.
struct Workers {
  ThreadPool& pool;
  std::optional<size_t> only = std::nullopt;

  template <class Task>
  void run(size_t count, size_t total_cost, const Task& task) const {
    if (only) {
      for (size_t index = 0; index < count; ++index) task(index, *only);
    } else {
      pool.run(count, total_cost, task);
    }
  }
};

}  // namespace pgcore
