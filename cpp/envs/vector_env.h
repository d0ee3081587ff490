// Runs branch-free dynamics with one environment in each vector lane.
#pragma once

#include "envs/env.h"

namespace pgcore {

struct Outcome {
  Vec reward;
  Mask terminated;
};

// Dynamics provides State and Obs (arrays of Vec), spaces(), start(random), observe(state) and
// step(state, action).
template <class Dynamics>
class VectorEnv final : public Env {
  using State = typename Dynamics::State;
  static constexpr size_t kFields = std::tuple_size_v<State>;

 public:
  VectorEnv(std::string name, Blocks cut)
      : Env({.name = std::move(name), .spaces = Dynamics::spaces(), .by_feature = true, .cost = 10},
            cut),
        state_(cut, kFields),
        streams_(cut) {}

  void seed(std::uint64_t seed, std::uint64_t first_index) override {
    streams_.seed(seed, Purpose::kEnvironment, first_index);
  }

  void reset(size_t block, size_t /*worker*/) override {
    for (size_t lane = 0; lane < blocks.lanes(block); lane += kLanes) {
      State state{};
      restart(streams_.of(block), lane, Mask(true), state);
      write(state, state_.row(block) + lane, state_.stride());
    }
  }

  void observe(size_t block, Table obs) override {
    for (size_t lane = 0; lane < blocks.lanes(block); lane += kLanes) {
      const State state = read(state_.row(block) + lane, state_.stride());
      write(Dynamics::observe(state), obs.data + lane, obs.feature_stride);
    }
  }

  void step(size_t block, const Step& request) override {
    const Step io = request;  // a local copy, which vector stores cannot alias
    const size_t lanes = blocks.lanes(block);
    const size_t stride = state_.stride();
    float* states = state_.row(block);
    const BlockStreams streams = streams_.of(block);
    for (size_t lane = 0; lane < lanes; lane += kLanes) {
      const IntVec announced = load(io.flags + lane);
      const Mask active = ~has_bits(announced, kSkipped);
      if (xsimd::none(active) && !io.restarts_late) continue;
      const State before = read(states + lane, stride);
      State state = before;
      const auto [reward, terminated] = Dynamics::step(state, load(io.actions.data + lane));
      if (!xsimd::all(active)) {
        for (size_t i = 0; i < kFields; ++i) state[i] = where(active, state[i], before[i]);
      }
      const IntVec flags = announced | where(terminated & active, IntVec(kTerminated), IntVec(0));
      const Mask anew = has_bits(flags, io.restarts_late ? kSkipped : kDone);
      if (xsimd::any(anew)) {
        if (xsimd::any(has_bits(flags, io.keep_final))) {
          write(Dynamics::observe(state), io.final_obs.data + lane, io.final_obs.feature_stride);
        }
        restart(streams, lane, anew, state);
      }
      write(state, states + lane, stride);
      write(Dynamics::observe(state), io.obs.data + lane, io.obs.feature_stride);
      store(io.rewards + lane, reward);
      store(io.flags + lane, flags);
    }
  }

  void list_state(StateList& state) override {
    state.add("state", state_);
    state.add<std::uint32_t>("random", streams_);
  }

 private:
  static XSIMD_INLINE State read(const float* from, size_t stride) {
    State state;
    for (size_t i = 0; i < kFields; ++i) state[i] = load(from + i * stride);
    return state;
  }

  template <size_t Size>
  static XSIMD_INLINE void write(const std::array<Vec, Size>& values, float* to, size_t stride) {
    for (size_t i = 0; i < Size; ++i) store(to + i * stride, values[i]);
  }

  static XSIMD_INLINE void restart(BlockStreams streams, size_t lane, Mask which, State& state) {
    LaneRandom random = streams.get_lanes(lane);
    const State start = Dynamics::start(random);
    streams.put_lanes(lane, random, which);
    for (size_t i = 0; i < kFields; ++i) state[i] = where(which, start[i], state[i]);
  }

  LaneArray<float> state_;
  Streams streams_;
};

// Floored, like Python's %, into [-pi, pi).
XSIMD_INLINE Vec wrap_angle(Vec angle) {
  constexpr float kTurn = 2 * std::numbers::pi_v<float>;
  return xsimd::fnma(xsimd::floor(angle * (1 / kTurn) + 0.5F), Vec(kTurn), angle);
}

}  // namespace pgcore
