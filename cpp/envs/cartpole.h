// The cart-pole of Barto, Sutton and Anderson (1983), with Gymnasium's constants.
#pragma once

#include "envs/vector_env.h"

namespace pgcore {

struct CartPole {
  using State = std::array<Vec, 4>;  // position, velocity, angle, angular velocity

  static Spaces spaces() { return {4, {}, {2}, {}, {}}; }

  static XSIMD_INLINE State start(LaneRandom& random) {
    State state;
    for (Vec& value : state) value = random.uniform(-0.05F, 0.05F);
    return state;
  }

  static XSIMD_INLINE State observe(const State& state) { return state; }

  static XSIMD_INLINE Outcome step(State& state, Vec action) {
    constexpr float kGravity = 9.8F;
    constexpr float kMass = 1.1F;
    constexpr float kPoleShare = 0.1F / kMass;
    constexpr float kHalfLength = 0.5F;
    constexpr float kForce = 10;
    constexpr float kDt = 0.02F;
    constexpr float kMaxAngle = 12 * std::numbers::pi_v<float> / 180;
    auto& [position, velocity, angle, spin] = state;
    const auto [sine, cosine] = xsimd::sincos(angle);
    const Vec push =
        (2 * kForce / kMass) * (action - 0.5F) + (kPoleShare * kHalfLength) * spin * spin * sine;
    const Vec spin_rate = (kGravity * sine - cosine * push) /
                          (kHalfLength * 4 / 3 - (kHalfLength * kPoleShare) * cosine * cosine);
    // Explicit Euler: positions move by the old velocities.
    position += kDt * velocity;
    velocity += kDt * (push - (kPoleShare * kHalfLength) * spin_rate * cosine);
    angle += kDt * spin;
    spin += kDt * spin_rate;
    return {Vec(1.0F), (xsimd::abs(position) > Vec(2.4F)) | (xsimd::abs(angle) > Vec(kMaxAngle))};
  }
};

}  // namespace pgcore
