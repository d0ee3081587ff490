// A user's compiled environment, behind the C interface of pgcore_env.h.
#pragma once

#include "envs/scalar_env.h"
#include "pgcore_env.h"

namespace pgcore {

// The user's compiled code returned a negative status.
struct EnvFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A pgcore_rng that keeps the reason given to `fail`.
struct FailureReport : pgcore_rng {
  FailureReport()
      : pgcore_rng{nullptr, nullptr, [](pgcore_rng* self, const char* text) -> std::int32_t {
                     if (text != nullptr) static_cast<FailureReport*>(self)->reason = text;
                     return PGCORE_FAILED;
                   }} {}

  std::string reason;
};

struct Compiled {
  static constexpr bool kTrusted = false;
  static_assert(PGCORE_TERMINATED == kTerminated && PGCORE_TRUNCATED == kTruncated);

  std::string name;
  size_t doubles;
  decltype(&pgcore_env_reset) reset_function;
  decltype(&pgcore_env_step) step_function;
  decltype(&pgcore_env_info) info_function;  // null if it reports nothing
  const double* params;

  [[nodiscard]] size_t state_size() const { return doubles; }

  void reset(Lane& lane) const {
    Call call(lane);
    check(reset_function(lane.state, lane.obs, params, &call), "reset", call);
  }

  std::int32_t step(Lane& lane, const float* action, float& reward) const {
    Call call(lane);
    double paid = 0;
    const std::int32_t status = step_function(lane.state, action, lane.obs, &paid, params, &call);
    check(status, "step", call);
    reward = static_cast<float>(paid);
    return status;
  }

  void report(Lane& lane, double* numbers) const {
    require(info_function != nullptr, "a compiled function is missing");
    Call call(lane);
    check(info_function(lane.state, numbers, params, &call), "info", call);
  }

  // What stands behind the pgcore_rng of one call.
  struct Call : FailureReport {
    explicit Call(Lane& stepped) : lane(stepped) {
      uniform = [](pgcore_rng* self) { return static_cast<Call*>(self)->lane.random.uniform(); };
      normal = [](pgcore_rng* self) { return static_cast<Call*>(self)->lane.random.normal(); };
    }

    Lane& lane;
  };

  void check(std::int32_t status, const char* function, const Call& call) const {
    if (status >= 0 && status <= kDone) return;
    const std::string why =
        call.reason.empty() ? " with status " + std::to_string(status) : ": " + call.reason;
    throw EnvFailure(name + " (environment " + std::to_string(call.lane.index) + "): " + function +
                     " failed" + why);
  }
};

}  // namespace pgcore
