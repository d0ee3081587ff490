// Sutton's two-link acrobot (1996): unit masses, lengths and inertias, centres at one half.
#pragma once

#include "envs/vector_env.h"

namespace pgcore {

struct Acrobot {
  using State = std::array<Vec, 4>;  // the two joint angles, then their velocities

  static Spaces spaces() { return {6, {}, {3}, {}, {}}; }

  static XSIMD_INLINE State start(LaneRandom& random) {
    State state;
    for (Vec& value : state) value = random.uniform(-0.1F, 0.1F);
    return state;
  }

  static XSIMD_INLINE std::array<Vec, 6> observe(const State& state) {
    const auto [sin1, cos1] = xsimd::sincos(state[0]);
    const auto [sin2, cos2] = xsimd::sincos(state[1]);
    return {cos1, sin1, cos2, sin2, state[2], state[3]};
  }

  static XSIMD_INLINE State slope(const State& state, Vec torque) {
    constexpr float kGravity = 9.8F;
    const auto [cos1, sin1, cos2, sin2, speed1, speed2] = observe(state);
    const Vec inertia = 3.5F + cos2;
    const Vec coupling = 1.25F + 0.5F * cos2;
    const Vec pull2 = (0.5F * kGravity) * (sin1 * cos2 + cos1 * sin2);
    const Vec pull1 = (1.5F * kGravity) * sin1 + pull2 - (0.5F * speed2 + speed1) * speed2 * sin2;
    const Vec ratio = coupling / inertia;
    const Vec rate2 = (torque + ratio * pull1 - 0.5F * speed1 * speed1 * sin2 - pull2) /
                      (1.25F - coupling * ratio);
    return {speed1, speed2, -(coupling * rate2 + pull1) / inertia, rate2};
  }

  static XSIMD_INLINE Outcome step(State& state, Vec action) {
    constexpr float kDt = 0.2F;
    constexpr float kPi = std::numbers::pi_v<float>;
    // One step of classic Runge-Kutta.
    constexpr std::array<float, 4> kWeight{kDt / 6, kDt / 3, kDt / 3, kDt / 6};
    constexpr std::array<float, 4> kReach{kDt / 2, kDt / 2, kDt, 0};
    State probe = state;
    State next = state;
    for (size_t stage = 0; stage < 4; ++stage) {
      const State rate = slope(probe, action - 1.0F);
      for (size_t i = 0; i < 4; ++i) {
        next[i] += kWeight[stage] * rate[i];
        probe[i] = state[i] + kReach[stage] * rate[i];
      }
    }
    state = {wrap_angle(next[0]), wrap_angle(next[1]), clamp(next[2], -4 * kPi, 4 * kPi),
             clamp(next[3], -9 * kPi, 9 * kPi)};
    const Mask high = -xsimd::cos(state[0]) - xsimd::cos(state[0] + state[1]) > Vec(1.0F);
    return {where(high, Vec(0.0F), Vec(-1.0F)), high};
  }
};

}  // namespace pgcore
