// Pendulum swing-up, with Gymnasium's constants.
#pragma once

#include "envs/vector_env.h"

namespace pgcore {

struct Pendulum {
  using State = std::array<Vec, 2>;  // angle from upright, angular velocity
  static constexpr float kMaxTorque = 2;

  static Spaces spaces() { return {3, {}, {}, {-kMaxTorque}, {kMaxTorque}}; }

  static XSIMD_INLINE State start(LaneRandom& random) {
    constexpr float kPi = std::numbers::pi_v<float>;
    return {random.uniform(-kPi, kPi), random.uniform(-1, 1)};
  }

  static XSIMD_INLINE std::array<Vec, 3> observe(const State& state) {
    const auto [sine, cosine] = xsimd::sincos(state[0]);
    return {cosine, sine, state[1]};
  }

  static XSIMD_INLINE Outcome step(State& state, Vec action) {
    constexpr float kDt = 0.05F;
    auto& [angle, spin] = state;
    angle = wrap_angle(angle);  // kept small, since float32 would lose a pendulum that spins on
    const Vec torque = clamp(action, -kMaxTorque, kMaxTorque);
    const Vec cost = angle * angle + 0.1F * spin * spin + 0.001F * torque * torque;
    spin = clamp(spin + kDt * (15.0F * xsimd::sin(angle) + 3.0F * torque), -8, 8);
    angle += kDt * spin;
    return {-cost, Mask(false)};
  }
};

}  // namespace pgcore
