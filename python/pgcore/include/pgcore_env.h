/* The C interface between pgcore and a compiled environment.
 *
 * A shared library exports the functions at the end. They describe ONE environment; pgcore
 * owns every array, and calls reset and step for many environments from many threads at once, so
 * they must keep nothing between calls outside `state`. Denormal floats count as zero in them.
 */
#ifndef PGCORE_ENV_H
#define PGCORE_ENV_H

#include <stdint.h>

#define PGCORE_ENV_VERSION 1

#ifdef _WIN32
#define PGCORE_EXPORT __declspec(dllexport)
#else
#define PGCORE_EXPORT __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* What step returns; reset returns PGCORE_RUNNING. Any negative value stops the run with an error.
 */
enum { PGCORE_RUNNING = 0, PGCORE_TERMINATED = 1, PGCORE_TRUNCATED = 2, PGCORE_FAILED = -1 };

/* This environment's own reproducible stream, valid during one call: rng->uniform(rng). */
struct pgcore_rng {
  double (*uniform)(struct pgcore_rng* rng); /* in [0, 1) */
  double (*normal)(struct pgcore_rng* rng);  /* mean 0, standard deviation 1 */
  /* return rng->fail(rng, "why"); copies the text for the error, and returns PGCORE_FAILED. */
  int32_t (*fail)(struct pgcore_rng* rng, const char* reason);
};

struct pgcore_env_spec {
  int32_t state_size;        /* doubles that persist between calls */
  int32_t obs_size;          /* floats in an observation */
  int32_t num_actions;       /* for a discrete action, which arrives as action[0]; otherwise 0 */
  int32_t action_size;       /* floats in a continuous action; otherwise 0 */
  int32_t params_size;       /* read-only doubles that all environments share */
  int32_t max_episode_steps; /* 0 for no limit */
  const float* action_low;   /* action_size each, and may be infinite */
  const float* action_high;
  const double* params;     /* their starting values */
  int32_t num_observations; /* if not 0, obs_size is 1 and obs[0] is a whole number below this */
  int32_t masked; /* if not 0, obs has num_actions more floats: 1 for a legal action, else 0 */
};

/* Returns PGCORE_ENV_VERSION. */
PGCORE_EXPORT int32_t pgcore_env_version(void);
PGCORE_EXPORT const struct pgcore_env_spec* pgcore_env_describe(void);
/* Starts an episode: writes `state` and `obs`. */
PGCORE_EXPORT int32_t pgcore_env_reset(double* state, float* obs, const double* params,
                                       struct pgcore_rng* rng);
/* Advances `state`, and writes `obs` and `reward`. The action is within its bounds. */
PGCORE_EXPORT int32_t pgcore_env_step(double* state, const float* action, float* obs,
                                      double* reward, const double* params, struct pgcore_rng* rng);

/* Optional, both or neither: named numbers about each episode, such as "is_success". */
/* The names in UTF-8, at most 256, and then a null pointer. */
PGCORE_EXPORT const char* const* pgcore_env_info_names(void);
/* Writes a number for each name, from the state that an episode ended in. One left as NaN is no
 * value. It returns PGCORE_RUNNING, and uses `rng` only to fail. */
PGCORE_EXPORT int32_t pgcore_env_info(const double* state, double* numbers, const double* params,
                                      struct pgcore_rng* rng);

#ifdef __cplusplus
}
#endif

#endif
