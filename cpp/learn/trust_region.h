// The two passes over a batch that TRPO needs besides the gradient. Each is a TileGradient.
#pragma once

#include "learn/objective.h"

namespace pgcore {

// Its "gradient" is scale * sum_s F_s direction, where F_s is the Fisher matrix at sample s.
struct FisherProduct {
  Model& model;
  Observations obs;
  const float* direction;
  float scale;

  void operator()(Samples samples, size_t worker, float* product, LossSums& /*sums*/) const {
    const float* parameters = model.parameters.data();
    const Route& route = model.acting.route;
    ModelTile& tile = model.load(model.acting, worker, {obs}, samples);
    route.forward(parameters, tile.net);
    model.distribution.prepare(tile.head, false);
    route.tangent(parameters, direction, tile.net);
    model.distribution.fisher(tile.head, scale);
    route.backward(parameters, tile.net, product, 0);
  }
};

// No gradient: the gain in the ratio objective at `candidate`, and the exact KL from the policy to
// it.
struct TrialStep {
  Model& model;
  SampleColumns data;
  const float* candidate;
  float entropy_coef;

  void operator()(Samples samples, size_t worker, float* /*unused*/, LossSums& sums) const {
    const Distribution& distribution = model.distribution;
    const size_t count = samples.count;
    ModelTile& tile = model.load(model.acting, worker, data.inputs, samples);
    gather(data.inputs.actions, model.spaces.action_width(), samples, tile.head.actions.data());
    TileRow scratch;
    // Gives the log-probabilities at some parameters, and returns the sum of the entropies.
    const auto measure = [&](const float* parameters, TileRow& log_probs) {
      model.acting.route.forward(parameters, tile.net);
      distribution.prepare(tile.head, true);
      distribution.log_prob(tile.head, log_probs);
      distribution.entropy(tile.head, scratch);
      return sum_lanes(scratch, count);
    };
    TileRow old;
    TileRow now;
    const Vec old_entropy = measure(model.parameters.data(), old);
    distribution.remember(tile.head);
    const Vec bonus = measure(candidate, now) - old_entropy;
    TileRow gains;
    gather({data.advantages}, 1, samples, gains.data());
    for (size_t s = 0; s < count; s += kLanes) {
      store(&gains[s], load(&gains[s]) * (xsimd::exp(log_ratio(now, old, s)) - 1.0F));
    }
    sums.add(LossSums::kObjective, sum_lanes(gains, count) + entropy_coef * bonus);
    distribution.kl(tile.head, scratch);
    sums.add(LossSums::kKl, sum_lanes(scratch, count));
  }
};

}  // namespace pgcore
