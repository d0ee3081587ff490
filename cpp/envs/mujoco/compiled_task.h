// A task in the user's compiled functions. They have the form of pgcore_env.h, but their `state`
// is a Handle: see python/pgcore/envs/mujoco/fields.py.
#pragma once

#include "envs/mujoco/dynamics.h"

namespace pgcore::mujoco {

class CompiledTask final : public Task {
 public:
  explicit CompiledTask(Compiled functions) : functions_(std::move(functions)) {}

  void reset(Simulator& sim, Lane& lane) const override {
    through_handle(sim, lane, [&](Lane& handed) { functions_.reset(handed); }, true);
  }

  std::int32_t step(Simulator& sim, Lane& lane, const float* action, float& reward) const override {
    std::int32_t flags = 0;
    through_handle(sim, lane,
                   [&](Lane& handed) { flags = functions_.step(handed, action, reward); });
    return flags;
  }

  void report(Simulator& sim, Lane& lane, std::span<double> numbers) const override {
    if (numbers.empty()) return;
    through_handle(sim, lane, [&](Lane& handed) { functions_.report(handed, numbers.data()); });
  }

 private:
  static constexpr std::int32_t kForward = 0;
  static constexpr std::int32_t kSettle = -1;

  struct Handle {
    double* row;
    const std::int64_t* offsets;
    // Takes that many steps, or does as kForward and kSettle say. Nonzero asks the caller to stop.
    std::int32_t (*advance)(Handle*, std::int32_t steps);
    Simulator* sim;
    std::exception_ptr* failure;  // which cannot be thrown through compiled code
    bool settles;                 // in a reset, outputs follow whatever has been written
  };

  static std::int32_t advance(Handle* handle, std::int32_t steps) {
    try {
      if (steps == kSettle) {
        if (handle->settles) handle->sim->settle();
      } else if (steps == kForward) {
        handle->sim->forward();
      } else {
        handle->sim->step(steps);
      }
    } catch (const std::exception&) {
      *handle->failure = std::current_exception();
    }
    return *handle->failure ? 1 : 0;
  }

  template <class Call>
  static void through_handle(Simulator& sim, Lane& lane, Call call, bool settles = false) {
    std::exception_ptr failure;
    Handle handle{lane.state, sim.world.offsets.data(), advance, &sim, &failure, settles};
    Lane handed = lane;
    handed.state = reinterpret_cast<double*>(&handle);
    try {
      call(handed);
    } catch (const EnvFailure&) {
      if (!failure) throw;
    }
    lane.random = handed.random;
    if (failure) std::rethrow_exception(failure);
  }

  Compiled functions_;
};

}  // namespace pgcore::mujoco
