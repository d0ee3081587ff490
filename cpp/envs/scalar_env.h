// Runs dynamics that are written for one environment, lane after lane.
#pragma once

#include "envs/env.h"

namespace pgcore {

// One environment's share of the arrays that pgcore owns.
struct Lane {
  size_t index;
  double* state;
  float* obs;
  Random random;
  size_t worker;
};

// Dynamics provides kTrusted, state_size(), reset(lane), and step(lane, action, reward), which
// returns the ending flags. With observe(lane), the observation follows an assigned state.
// report(lane, numbers) describes its episode, and assigned(lane) follows an assignment by hand.
template <class Dynamics>
class ScalarEnv final : public Env {
 public:
  ScalarEnv(EnvTraits description, Blocks cut, Dynamics dynamics)
      : Env(std::move(description), cut),
        dynamics_(std::move(dynamics)),
        state_(cut, dynamics_.state_size()),
        obs_(cut, obs_width()),
        action_(cut, traits.spaces.action_width()),
        streams_(cut) {}

  void seed(std::uint64_t seed, std::uint64_t first_index) override {
    streams_.seed(seed, Purpose::kEnvironment, first_index);
  }

  void enter() override {
    Env::enter();
    if constexpr (requires { dynamics_.enter(); }) dynamics_.enter();
  }
  void leave() override {
    if constexpr (requires { dynamics_.leave(); }) dynamics_.leave();
  }

  void reset(size_t block, size_t worker) override {
    for (size_t i = 0; i < blocks.lanes(block); ++i) {
      restart_alone(open(block, worker), i);
    }
  }

  void assigned(size_t block) override {
    for (size_t i = 0; i < blocks.lanes(block); ++i) {
      [[maybe_unused]] Lane lane = open(block).get(i);
      if constexpr (requires { dynamics_.assigned(lane); }) dynamics_.assigned(lane);
    }
  }

  void report(size_t block, size_t i) override {
    Lane lane = open(block).get(i);
    add_report(block, lane);
  }

  void observe(size_t block, Table obs) override {
    for (size_t i = 0; i < blocks.lanes(block); ++i) {
      Lane lane = open(block).get(i);
      // The state may have been assigned, and a checkpoint could have put anything here.
      if constexpr (requires { dynamics_.observe(lane); }) dynamics_.observe(lane);
      check_obs(lane.index, lane.obs);
    }
    std::copy_n(obs_.row(block), blocks.lanes(block) * obs_.fields(), obs.data);
  }

  void step(size_t block, const Step& request) override {
    const Step io = request;
    const Lanes all = open(block, io.worker);
    const size_t lanes = blocks.lanes(block);
    const size_t action_width = action_.fields();
    float* row = action_.row(block);
    for (size_t i = 0; i < lanes; ++i) {
      if (io.flags[i] == kSkipped) {
        if (io.restarts_late) restart_alone(all, i);
        continue;
      }
      Lane lane = all.get(i);
      const float* action = &io.actions.at(i, 0);
      if constexpr (!Dynamics::kTrusted) {  // the built-in ones take a single choice
        for (size_t a = 0; a < action_width; ++a) row[a] = io.actions.at(i, a);
        traits.spaces.clip(row);
        action = row;
      }
      const std::int32_t flags = io.flags[i] | dynamics_.step(lane, action, io.rewards[i]);
      if constexpr (!Dynamics::kTrusted) {
        check_reward(lane.index, io.rewards[i]);
        check_obs(lane.index, lane.obs, flags);
      }
      if (flags != 0 && !io.restarts_late) {
        add_report(block, lane);
        if ((flags & io.keep_final) != 0) std::copy_n(lane.obs, all.width, &io.final_obs.at(i, 0));
        restart(lane);
      }
      io.flags[i] = flags;
      all.streams.put(i, lane.random);
    }
    std::copy_n(all.obs, lanes * all.width, io.obs.data);
  }

  void list_state(StateList& state) override {
    state.add_records("state", state_);
    state.add_records("obs", obs_);
    state.add<std::uint32_t>("random", streams_);
  }

 private:
  struct Lanes {
    size_t first;
    double* states;
    size_t state_size;
    float* obs;
    size_t width;
    BlockStreams streams;
    size_t worker;

    [[nodiscard]] XSIMD_INLINE Lane get(size_t i) const {
      return {first + i, states + i * state_size, obs + i * width, streams.get(i), worker};
    }
  };

  [[nodiscard]] Lanes open(size_t block, size_t worker = 0) const {
    return {blocks.first(block), state_.row(block),  state_.fields(), obs_.row(block),
            obs_.fields(),       streams_.of(block), worker};
  }

  XSIMD_INLINE void add_report(size_t block, Lane& lane) {
    if constexpr (requires(double* numbers) { dynamics_.report(lane, numbers); }) {
      if (traits.reported == 0) return;
      Reports& own = reports[block];
      own.rows.resize(own.rows.size() + traits.reported, std::numeric_limits<double>::quiet_NaN());
      own.envs.push_back(lane.index);
      dynamics_.report(lane, &own.rows[own.rows.size() - traits.reported]);
    }
  }

  void restart_alone(const Lanes& all, size_t i) const {
    Lane lane = all.get(i);
    restart(lane);
    all.streams.put(i, lane.random);
  }

  XSIMD_INLINE void restart(Lane& lane) const {
    dynamics_.reset(lane);
    if constexpr (!Dynamics::kTrusted) check_obs(lane.index, lane.obs);
  }

  Dynamics dynamics_;
  LaneArray<double> state_;
  LaneArray<float> obs_;
  LaneArray<float> action_;
  Streams streams_;
};

}  // namespace pgcore
