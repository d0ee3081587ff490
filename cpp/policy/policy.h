// A policy: observation statistics, a network and an action distribution.
#pragma once

#include <mutex>
#include <optional>

#include "base/random.h"
#include "base/thread_pool.h"
#include "nn/network.h"
#include "nn/normalizer.h"
#include "policy/distribution.h"

namespace pgcore {

// Scratch for each worker, made by the worker when it first needs it.
template <class Scratch>
class PerWorker {
 public:
  explicit PerWorker(const ThreadPool& pool) : scratch_(pool.threads()) {}

  template <class Make>
  Scratch& get(size_t worker, Make make) {
    if (!scratch_[worker]) scratch_[worker] = std::make_unique<Scratch>(make());
    return *scratch_[worker];
  }

 private:
  std::vector<std::unique_ptr<Scratch>> scratch_;
};

struct alignas(64) PolicyTile {
  Activations net;
  DistributionTile head;
};

class Policy {
 public:
  Policy(Spaces description, std::vector<size_t> hidden, Activation activation, bool shared,
         size_t threads);

  // Rough cycles for one sample's forward pass.
  [[nodiscard]] size_t cost() const { return network.cost() + 4 * distribution.outputs(); }

  // Fills a network's input with normalised observations.
  void load_inputs(ConstTable obs, Samples samples, Activations& net) const;
  // Loads one tile of samples into the worker's scratch.
  PolicyTile& load(size_t worker, Observations obs, Samples samples);
  void forward(const float* weights, PolicyTile& tile) const;
  // For callers that take no gradient. Throws if the outputs are not finite.
  void infer(const float* weights, PolicyTile& tile) const;

  // Fills one vector in each row of the noise that sampling needs. `noise` has a spare row.
  XSIMD_INLINE void draw_noise(LaneRandom& random, float* noise, size_t stride) const {
    const size_t heads = spaces.categories.size();
    const size_t width = spaces.action_width();
    for (size_t row = 0; row < heads; ++row) store(noise + row * stride, random.uniform());
    for (size_t row = heads; row < width; row += 2) {
      const auto [first, second] = random.normal_pair();
      store(noise + row * stride, first);
      store(noise + (row + 1) * stride, second);
    }
  }

  void list_state(StateList& state);

  const Spaces spaces;
  Distribution distribution;
  const Network network;
  Normalizer normalizer;
  Buffer<float> parameters;  // the network's, then log_std
  ThreadPool pool;
  // Whoever uses the pool, the scratch or the parameters holds this.
  std::recursive_mutex mutex;
  std::uint64_t draws = 0;  // actions that act() has sampled
  unsigned forks = fork_count();

 private:
  PerWorker<PolicyTile> tiles_;
};

}  // namespace pgcore
