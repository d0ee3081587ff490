// Where work runs: this process's threads, and the other processes that share the training.
#pragma once

#include <mutex>

#include "base/all_reduce.h"
#include "base/samples.h"
#include "base/thread_pool.h"

namespace pgcore {

struct Context {
  explicit Context(size_t threads, AllReduce across = {})
      : pool(threads), reduce(std::move(across)) {}

  // Whoever uses the pool, or the scratch or parameters of a model that runs here, holds this.
  std::recursive_mutex& mutex() {
    // A forked child may inherit it locked, by a thread that it does not have.
    if (std::exchange(forks_, fork_count()) != fork_count()) std::construct_at(&mutex_);
    return mutex_;
  }

  // Calls visit(one tile of `samples`, worker) for every tile, on all threads.
  template <class Visit>
  void for_each_tile(Samples samples, size_t sample_cost, Visit visit) {
    constexpr size_t kMaxTasks = 256;
    const size_t tiles = samples.tiles();
    const size_t tasks = std::min(tiles, kMaxTasks);
    pool.run(tasks, samples.count * sample_cost, [&](size_t task, size_t worker) {
      for (size_t tile = task * tiles / tasks; tile < (task + 1) * tiles / tasks; ++tile) {
        visit(samples.tile(tile), worker);
        pool.poll(worker, kTile * sample_cost);
      }
    });
  }

  ThreadPool pool;
  const AllReduce reduce;

 private:
  std::recursive_mutex mutex_;
  unsigned forks_ = fork_count();
};

}  // namespace pgcore
