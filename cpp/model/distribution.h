// Action distributions over a tile: softmax heads, then one diagonal Gaussian head.
#pragma once

#include "base/random.h"
#include "base/spaces.h"
#include "base/state.h"

namespace pgcore {

// The model's outputs that a distribution reads. The last two are in units of the actions' scale.
struct ActionRows {
  float* logits = nullptr;
  float* mean = nullptr;
  float* log_std = nullptr;
};

// One thread's scratch. Arrays are (rows, kTile).
struct DistributionTile {
  size_t count = 0;
  bool masked = false;
  ActionRows outputs;
  ActionRows deltas;
  ActionRows tangents;
  Buffer<float> mask;       // (logits): positive where legal
  Buffer<float> probs;      // (logits)
  Buffer<float> sigma;      // (continuous), in the environment's units
  Buffer<float> log_sigma;  // (continuous)
  Buffer<float> actions;    // (action width), in the environment's units, unclipped
  Buffer<float> noise;      // (action width + 1): uniform for softmax, normal for Gaussian
  Buffer<float> earlier;    // what remember() keeps: log-probabilities, means, log-deviations
};

class Distribution {
 public:
  static constexpr float kMaskedLogit = -1e30F;  // finite, so that 0 * log 0 is 0
  static constexpr float kMinLogStd = -20;
  static constexpr float kMaxLogStd = 10;

  Distribution(const Spaces& spaces, bool constant_std);

  [[nodiscard]] const std::vector<float>& centre() const { return centre_; }
  [[nodiscard]] const std::vector<float>& scale() const { return scale_; }
  [[nodiscard]] DistributionTile make_tile() const;
  void list_state(StateList& state);
  // Call after the state changes.
  void refresh();

  // Fills one vector in each row of the noise that sampling needs. `noise` has a spare row.
  XSIMD_INLINE void draw_noise(LaneRandom& random, float* noise, size_t stride) const {
    const size_t heads = heads_.size();
    for (size_t row = 0; row < heads; ++row) store(noise + row * stride, random.uniform());
    for (size_t row = heads; row < heads + low_.size(); row += 2) {
      const auto [first, second] = random.normal_pair();
      store(noise + row * stride, first);
      store(noise + (row + 1) * stride, second);
    }
  }

  [[nodiscard]] bool finite(const DistributionTile& tile) const;
  // The most likely actions, straight from the network's outputs.
  void mode(DistributionTile& tile) const;
  // Brings `actions` within the bounds.
  void clip(DistributionTile& tile) const;

  // Fills `probs` and the deviations. With `logs`, it also turns the logits into
  // log-probabilities, which log_prob(), entropy(), kl() and an entropy's slope need. All that
  // follows comes after it.
  void prepare(DistributionTile& tile, bool logs) const;
  void sample(DistributionTile& tile) const;
  void log_prob(const DistributionTile& tile, TileRow& sums) const;
  void entropy(const DistributionTile& tile, TileRow& sums) const;
  void remember(DistributionTile& tile) const;
  // KL(the remembered distribution || this one).
  void kl(const DistributionTile& tile, TileRow& sums) const;

  // Sets the outputs' deltas from an objective's slopes by each sample's log-probability and, if
  // given, entropy. Slopes past the last sample must be zero.
  void backward(const DistributionTile& tile, const TileRow& by_log_prob,
                const TileRow* by_entropy) const;
  // Sets the outputs' deltas to weight * the Fisher matrix * their tangents.
  void fisher(const DistributionTile& tile, float weight) const;

 private:
  struct Head {
    size_t first;  // offset of its first row in a tile
    size_t end;
    size_t action;  // offset of its row of actions
  };
  struct Gaussian;
  template <class Visit>
  void for_each_gaussian(const DistributionTile& tile, Visit visit) const;
  static void prepare_softmax(DistributionTile& tile, Head head, bool logs);

  std::vector<Head> heads_;
  size_t logits_;
  bool constant_std_;
  std::vector<float> low_;
  std::vector<float> high_;
  std::vector<float> centre_;
  std::vector<float> scale_;
  std::vector<float> log_scale_;
};

}  // namespace pgcore
