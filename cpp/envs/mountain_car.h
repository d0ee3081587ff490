// Moore's mountain car (1990), with three pushes or a continuous force.
#pragma once

#include "envs/vector_env.h"

namespace pgcore {

struct MountainCar {
  using State = std::array<Vec, 2>;  // position, velocity

  static Spaces spaces() { return {2, {}, {3}, {}, {}}; }
  static XSIMD_INLINE State start(LaneRandom& random) {
    return {random.uniform(-0.6F, -0.4F), Vec(0.0F)};
  }
  static XSIMD_INLINE State observe(const State& state) { return state; }

  // Returns the lanes that have arrived.
  static XSIMD_INLINE Mask drive(State& state, Vec push, float goal) {
    constexpr float kLeftWall = -1.2F;
    auto& [position, velocity] = state;
    velocity = clamp(velocity + (push - 0.0025F * xsimd::cos(3.0F * position)), -0.07F, 0.07F);
    position = clamp(position + velocity, kLeftWall, 0.6F);
    velocity = where(position == Vec(kLeftWall), xsimd::max(velocity, Vec(0.0F)), velocity);
    return (position >= Vec(goal)) & (velocity >= Vec(0.0F));
  }

  static XSIMD_INLINE Outcome step(State& state, Vec action) {
    return {Vec(-1.0F), drive(state, 0.001F * (action - 1.0F), 0.5F)};
  }
};

struct MountainCarContinuous : MountainCar {
  static Spaces spaces() { return {2, {}, {}, {-1}, {1}}; }

  static XSIMD_INLINE Outcome step(State& state, Vec action) {
    const Mask arrived = drive(state, 0.0015F * clamp(action, -1, 1), 0.45F);
    // The cost is for the action as given, not as clipped.
    return {where(arrived, Vec(100.0F), Vec(0.0F)) - 0.1F * action * action, arrived};
  }
};

}  // namespace pgcore
