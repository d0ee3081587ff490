/* CartPole as a shared library. This file is both C and C++; with_c.py builds it. */
#include <math.h>

#include "pgcore_env.h"

static const double kParams[] = {9.8, 10.0}; /* gravity, force */
static const double kMaxAngle = 12 * 3.141592653589793 / 180;
static const struct pgcore_env_spec kSpec = {
    .state_size = 4,
    .obs_size = 4,
    .num_actions = 2,
    .params_size = 2,
    .max_episode_steps = 500,
    .params = kParams,
};

int32_t pgcore_env_version(void) { return PGCORE_ENV_VERSION; }

const struct pgcore_env_spec* pgcore_env_describe(void) { return &kSpec; }

int32_t pgcore_env_reset(double* state, float* obs, const double* params, struct pgcore_rng* rng) {
  if (params[1] < 0) return rng->fail(rng, "the force is negative");
  for (int i = 0; i < 4; ++i) obs[i] = state[i] = -0.05 + 0.1 * rng->uniform(rng);
  return PGCORE_RUNNING;
}

int32_t pgcore_env_step(double* state, const float* action, float* obs, double* reward,
                        const double* params, struct pgcore_rng* rng) {
  const double gravity = params[0], force = action[0] == 1 ? params[1] : -params[1];
  const double spin = state[3], sine = sin(state[2]), cosine = cos(state[2]);
  const double push = (force + 0.05 * spin * spin * sine) / 1.1;
  const double spin_rate =
      (gravity * sine - cosine * push) / (2.0 / 3 - 0.05 / 1.1 * cosine * cosine);
  state[0] += 0.02 * state[1];
  state[1] += 0.02 * (push - 0.05 / 1.1 * spin_rate * cosine);
  state[2] += 0.02 * spin;
  state[3] += 0.02 * spin_rate;
  for (int i = 0; i < 4; ++i) obs[i] = state[i];
  *reward = 1;
  return fabs(state[0]) > 2.4 || fabs(state[2]) > kMaxAngle ? PGCORE_TERMINATED : PGCORE_RUNNING;
}
