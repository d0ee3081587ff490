// The one driver of all losses: gather, forward, loss and backward, while a tile is in cache.
#pragma once

#include "learn/losses/loss.h"
#include "model/model.h"

namespace pgcore {

// Indexed by sample. Only what the losses use has to be there.
struct SampleColumns {
  Inputs inputs;
  const float* advantages = nullptr;
  const float* old_log_probs = nullptr;
  const float* targets = nullptr;
};

XSIMD_INLINE Vec sum_lanes(const TileRow& row, size_t count) {
  Vec sum(0.0F);
  for (size_t s = 0; s < count; s += kLanes) {
    sum += where(first_lanes(count - s), load(&row[s]), Vec(0.0F));
  }
  return sum;
}

// A TileGradient. Its losses must give different slopes, and each must have its outputs in `pass`.
class Objective {
 public:
  // The gradient that it adds to begins at the parameter `first`.
  Objective(Model& model, Pass pass, std::vector<Loss> losses, size_t first = 0);

  void operator()(Samples samples, size_t worker, float* gradient, LossSums& sums) const;
  [[nodiscard]] size_t sample_cost() const { return 3 * pass_.cost; }

  SampleColumns data;
  float policy_scale = 1;
  float value_scale = 1;
  bool reports_entropy = false;

 private:
  void fill_rows(ModelTile& tile, Samples samples, LossRows& rows, LossSums& sums) const;

  Model* model_;
  Pass pass_;
  std::vector<Loss> losses_;
  Loss::Uses uses_;
  size_t first_;
};

}  // namespace pgcore
