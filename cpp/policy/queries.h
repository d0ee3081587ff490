// A policy's answers for a table of observations. Outputs have one row for each sample.
#pragma once

#include "policy/policy.h"

namespace pgcore {

// Actions within the bounds. With no seed they are the most likely ones; otherwise each sample
// draws from a new stream of that seed.
void act(Policy& policy, Observations obs, size_t count, std::optional<std::uint64_t> seed,
         Table actions);
void probs(Policy& policy, Observations obs, size_t count, Table out);
void log_probs(Policy& policy, Observations obs, ConstTable actions, size_t count, Table out);
void entropies(Policy& policy, Observations obs, size_t count, Table out);

// Calls visit(one tile of `samples`, worker) for every tile, on all threads.
template <class Visit>
void for_each_tile(ThreadPool& pool, Samples samples, size_t sample_cost, Visit visit) {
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

}  // namespace pgcore
