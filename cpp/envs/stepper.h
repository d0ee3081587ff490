// Steps a native environment with the caller's actions, the way a Gymnasium VectorEnv does.
#pragma once

#include "envs/env.h"

namespace pgcore {

// Gymnasium's next-step autoreset: an ending shows the final observation, and the step after it
// ignores its action and shows the new episode's first.
class Stepper {
 public:
  struct Results {
    float* obs;  // (num_envs, observation width)
    double* rewards;
    bool* terminated;
    bool* truncated;
  };

  explicit Stepper(Env& stepped);

  void reset(float* obs);
  // Brings the observations up to date with an assigned state.
  void observe();
  void list_state(StateList& state);
  void step(ConstTable actions, std::int32_t time_limit, const Results& results);

  Env& env;

 private:
  void report_all(size_t block);
  void copy_obs(size_t block, float* obs) const;

  LaneArray<std::int32_t> active_;
  LaneArray<std::int32_t> age_;
  Buffer<float> actions_;
  Buffer<float> obs_;
  Buffer<float> rows_;
  Buffer<float> rewards_;
  Buffer<std::int32_t> flags_;
};

}  // namespace pgcore
