// A user's compiled environment, behind the C interface of pgcore_env.h.
#pragma once

#include "envs/scalar_env.h"
#include "pgcore_env.h"

namespace pgcore {

// The user's reset or step returned a negative status.
struct EnvFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Compiled {
  static constexpr bool kTrusted = false;
  static_assert(PGCORE_TERMINATED == kTerminated && PGCORE_TRUNCATED == kTruncated);

  std::string name;
  size_t doubles;
  decltype(&pgcore_env_reset) reset_function;
  decltype(&pgcore_env_step) step_function;
  const double* params;

  [[nodiscard]] size_t state_size() const { return doubles; }

  void reset(Lane& lane) const {
    Stream stream(lane.random);
    checked(reset_function(lane.state, lane.obs, params, &stream), "reset", lane);
  }

  std::int32_t step(Lane& lane, const float* action, float& reward) const {
    Stream stream(lane.random);
    double paid = 0;
    const std::int32_t status = step_function(lane.state, action, lane.obs, &paid, params, &stream);
    reward = static_cast<float>(paid);
    return checked(status, "step", lane);
  }

  struct Stream : pgcore_rng {
    explicit Stream(Random& source)
        : pgcore_rng{[](pgcore_rng* self) { return static_cast<Stream*>(self)->random->uniform(); },
                     [](pgcore_rng* self) { return static_cast<Stream*>(self)->random->normal(); }},
          random(&source) {}
    Random* random;
  };

  std::int32_t checked(std::int32_t status, const char* function, const Lane& lane) const {
    if (status < 0 || status > kDone) {
      throw EnvFailure(name + " (environment " + std::to_string(lane.index) + "): " + function +
                       " failed with status " + std::to_string(status));
    }
    return status;
  }
};

}  // namespace pgcore
