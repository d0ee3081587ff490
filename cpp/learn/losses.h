// Objectives for the tile pass. All are maximised.
#pragma once

#include "learn/gradient.h"
#include "policy/critic.h"

namespace pgcore {

struct PolicySamples {
  Observations obs;
  ConstTable actions;
  const float* weights = nullptr;
  const float* old_log_probs = nullptr;
};

// scale * sum_s (weights[s] log pi + entropy_coef H). With old log-probabilities, log pi becomes
// the probability ratio, clipped as in PPO.
struct PolicyLoss {
  Policy& policy;
  PolicySamples data;
  float scale = 1;
  float entropy_coef = 0;
  float clip = 0;
  bool report_entropy = false;

  void operator()(Samples samples, size_t worker, float* gradient, LossSums& sums) const;
};

// -scale / 2 * sum_s (targets[s] - value)^2.
struct ValueLoss {
  Critic& critic;
  ConstTable obs;
  ConstTable actions;
  const float* targets;
  float scale = 1;

  void operator()(Samples samples, size_t worker, float* gradient, LossSums& sums) const;
};

// Its "gradient" is scale * sum_s F_s direction, where F_s is the Fisher matrix at sample s.
struct FisherProduct {
  Policy& policy;
  Observations obs;
  const float* direction;
  float scale;

  void operator()(Samples samples, size_t worker, float* product, LossSums& sums) const;
};

// No gradient: the gain in the ratio objective at `candidate`, and the exact KL from the policy to
// it.
struct TrialStep {
  Policy& policy;
  PolicySamples data;
  const float* candidate;
  float entropy_coef;

  void operator()(Samples samples, size_t worker, float* unused, LossSums& sums) const;
};

}  // namespace pgcore
