// Return estimators, as pure functions of time-major arrays.
#pragma once

#include "envs/env.h"

namespace pgcore {

// Arrays are (steps, lanes), with a vector's room past their end. With no values, nothing is
// bootstrapped.
struct Transitions {
  size_t steps;
  size_t lanes;
  const float* rewards;
  const std::int32_t* flags;
  const float* next_values = nullptr;   // v of the observation that follows each step
  const float* final_values = nullptr;  // read in its place where the step was truncated
};

struct ReturnRule {
  float gamma = 1;
  float lambda = 1;
  size_t n_steps = 0;  // if positive, the n-step return, and lambda is not used
  float reward_offset = 0;
  float reward_scale = 1;
};

// G_t = r_t + gamma ((1 - lambda) v_{t+1} + lambda G_{t+1}), with r = (reward - offset) * scale.
// What follows a termination is 0, and what follows a truncation or the last step is its value.
// `poll` is told the cost of the work as it goes, and may throw.
void compute_returns(Transitions data, ReturnRule rule, float* returns,
                     const std::function<void(size_t)>& poll);

}  // namespace pgcore
