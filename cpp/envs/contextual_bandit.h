// A linear contextual bandit: each pull shows new standard normal features for every arm.
#pragma once

#include "envs/scalar_env.h"

namespace pgcore {

// The reward is dot(weights, the chosen arm's features) plus noise.
struct ContextualBandit {
  static constexpr bool kTrusted = true;

  size_t arms;
  std::vector<double> weights;
  double reward_std;

  static size_t state_size() { return 0; }

  void reset(Lane& lane) const {
    std::generate_n(lane.obs, arms * weights.size(),
                    [&] { return static_cast<float>(lane.random.normal()); });
  }

  std::int32_t step(Lane& lane, const float* action, float& reward) const {
    const float* features = lane.obs + static_cast<size_t>(*action) * weights.size();
    const double noise = reward_std * lane.random.normal();
    reward =
        static_cast<float>(std::inner_product(weights.begin(), weights.end(), features, noise));
    return kTerminated;
  }
};

}  // namespace pgcore
