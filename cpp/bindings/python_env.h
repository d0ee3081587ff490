// An environment written in Python: one block, stepped on the calling thread.
#pragma once

#include "bindings/bindings.h"

namespace pgcore {

// The adapter is a pgcore.envs.gym.adapters.Adapter. The two sides talk through its arrays.
class PythonEnv final : public Env {
 public:
  PythonEnv(EnvTraits description, size_t num_envs, py::object adapter)
      : Env(std::move(description), {num_envs, num_envs}),
        adapter_(std::move(adapter)),
        actions_(shared<float>("actions", {num_envs, traits.spaces.action_width()})),
        obs_(shared<float>("obs", {num_envs, obs_width()})),
        final_obs_(shared<float>("final_obs", {num_envs, obs_width()})),
        rewards_(shared<float>("rewards", {num_envs})),
        flags_(shared<std::int32_t>("flags", {num_envs})),
        stale_(shared<bool>("stale", {1})) {}

  void seed(std::uint64_t seed, std::uint64_t first_index) override {
    call("seed", seed, first_index);
  }

  void enter() override { call("enter"); }
  void leave() override { call("leave"); }
  void reset(size_t /*block*/, size_t /*worker*/) override { call("reset"); }

  void observe(size_t /*block*/, Table obs) override {
    const size_t width = obs_width();
    std::copy_n(obs_, blocks.num_envs * width, obs.data);
    for (size_t i = 0; i < blocks.num_envs; ++i) {
      check_obs(i, &obs.at(i, 0));
    }
  }

  void step(size_t block, const Step& io) override {
    const size_t action_width = traits.spaces.action_width();
    for (size_t i = 0; i < blocks.num_envs; ++i) {
      flags_[i] = io.flags[i];
      for (size_t a = 0; a < action_width; ++a)
        actions_[i * action_width + a] = io.actions.at(i, a);
      traits.spaces.clip(actions_ + i * action_width);  // the policy's bounds may round otherwise
    }
    call("step");
    const size_t width = obs_width();
    for (size_t i = 0; i < blocks.num_envs; ++i) {
      const bool skipped = (flags_[i] & kSkipped) != 0;
      io.flags[i] = skipped ? kSkipped : flags_[i] & kDone;
      io.rewards[i] = skipped ? 0 : rewards_[i];
      check_reward(i, io.rewards[i]);
      if ((io.flags[i] & kDone) == 0) continue;
      std::copy_n(final_obs_ + i * width, width, &io.final_obs.at(i, 0));
      check_obs(i, &io.final_obs.at(i, 0), io.flags[i]);
    }
    observe(block, io.obs);
  }

  void list_state(StateList& /*state*/) override {}
  [[nodiscard]] bool stale() const override { return *stale_; }

 private:
  template <class... Arguments>
  void call(const char* method, Arguments... arguments) {
    NativeCall::in_python([&] { call_python(adapter_.attr(method), arguments...); });
  }

  template <class T>
  T* shared(const char* name, std::initializer_list<size_t> shape) {
    const py::object array = adapter_.attr(name);
    require(py::array_t<T, py::array::c_style>::check_(array), "an adapter array has a wrong type");
    py::array& held = held_.emplace_back(array);
    require_shape(held, shape, name);
    return static_cast<T*>(held.mutable_data());
  }

  py::object adapter_;
  std::vector<py::array> held_;
  float* actions_;
  float* obs_;
  float* final_obs_;
  float* rewards_;
  std::int32_t* flags_;
  bool* stale_;
};

}  // namespace pgcore
