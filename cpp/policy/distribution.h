// Action distributions over a tile: softmax heads, then one diagonal Gaussian head.
#pragma once

#include "base/spaces.h"
#include "base/state.h"

namespace pgcore {

// One thread's scratch. Arrays are (rows, kTile).
struct DistributionTile {
  size_t count = 0;
  bool masked = false;
  float* outputs = nullptr;        // the network's: logits, then means in [-1, 1] units
  const float* log_std = nullptr;  // parameters, in the same units
  Buffer<float> mask;              // (logits): positive where legal
  Buffer<float> probs;             // (logits)
  Buffer<float> actions;           // (action width), in the environment's units, unclipped
  Buffer<float> noise;             // (action width + 1): uniform for softmax, normal for Gaussian
};

class Distribution {
 public:
  static constexpr float kMaskedLogit = -1e30F;  // finite, so that 0 * log 0 is 0
  static constexpr float kMinLogStd = -20;
  static constexpr float kMaxLogStd = 10;

  explicit Distribution(const Spaces& spaces);

  [[nodiscard]] size_t outputs() const { return logits_ + centre_.size(); }
  [[nodiscard]] const std::vector<float>& centre() const { return centre_; }
  [[nodiscard]] const std::vector<float>& half_range() const { return half_range_; }
  [[nodiscard]] DistributionTile make_tile() const;
  void list_state(StateList& state);
  // Call after the state changes.
  void refresh();

  [[nodiscard]] bool finite(const DistributionTile& tile) const;
  // The most likely actions, straight from the network's outputs.
  void mode(DistributionTile& tile) const;
  // Brings `actions` within the bounds.
  void clip(DistributionTile& tile) const;

  // Fills `probs`. With `logs`, it also turns the logits into log-probabilities, which
  // log_prob(), entropy(), kl() and an entropy bonus need. All that follows comes after it.
  void prepare(DistributionTile& tile, bool logs) const;
  void sample(DistributionTile& tile) const;
  [[nodiscard]] TileRow log_prob(const DistributionTile& tile) const;
  [[nodiscard]] TileRow entropy(const DistributionTile& tile) const;
  // KL(old || tile), from the old distribution's prepared outputs.
  [[nodiscard]] TileRow kl(const float* old_outputs, const float* old_log_std,
                           const DistributionTile& tile) const;

  // The gradient of sum_s weights[s] log pi(action s) + entropy_weight H_s. It sets `deltas`, for
  // the outputs, and adds to `log_std_gradient`. Weights past the last sample must be zero.
  void backward(const DistributionTile& tile, const TileRow& weights, float entropy_weight,
                float* deltas, float* log_std_gradient) const;
  // Multiplies a change of the outputs (`deltas`, in place) and of log_std by weight * Fisher.
  void fisher(const DistributionTile& tile, float weight, const float* log_std_direction,
              float* deltas, float* log_std_product) const;

 private:
  struct Head {
    size_t first;  // offset of its first row in a tile
    size_t end;
    size_t action;  // offset of its row of actions
  };
  struct Gaussian;
  [[nodiscard]] Gaussian gaussian(const float* log_std, size_t dimension) const;

  std::vector<Head> heads_;
  size_t logits_;
  std::vector<float> low_;
  std::vector<float> high_;
  std::vector<float> centre_;
  std::vector<float> half_range_;
  std::vector<float> log_half_range_;
};

}  // namespace pgcore
