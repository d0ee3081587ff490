#include "bindings/python_env.h"
#include "bindings/user_env.h"
#include "envs/classic_control.h"
#include "envs/compiled.h"
#include "envs/contextual_bandit.h"
#include "envs/stepper.h"
#include "envs/tabular.h"

namespace pgcore {
namespace {

template <class Dynamics>
std::unique_ptr<Env> scalar_env(EnvTraits traits, Blocks blocks, Dynamics dynamics) {
  return std::make_unique<ScalarEnv<Dynamics>>(std::move(traits), blocks, std::move(dynamics));
}

std::unique_ptr<Env> tabular_env(size_t num_envs, size_t block_size, const std::string& name,
                                 const Spaces& spaces, const Array<float>& observations,
                                 const Array<std::uint32_t>& row_ends,
                                 const Array<double>& probabilities,
                                 const Array<std::uint32_t>& next_states,
                                 const Array<float>& rewards, const Array<bool>& terminal,
                                 double reward_std) {
  spaces.validate();
  const bool masked = observations.ndim() == 2 && extent(observations, 1) > spaces.obs_width(false);
  rows_of(observations, spaces.obs_width(masked), "observations");
  const auto count = static_cast<size_t>(probabilities.size());
  require_shape(next_states, {count}, "next_states");
  require_shape(rewards, {count}, "rewards");
  require_shape(terminal, {count}, "terminal");
  TabularModel model{spaces.logits(),
                     {row_ends.data(), row_ends.data() + row_ends.size()},
                     {},
                     {observations.data(), observations.data() + observations.size()},
                     reward_std};
  for (size_t i = 0; i < count; ++i) {
    model.outcomes.push_back(
        {probabilities.data()[i], next_states.data()[i], rewards.data()[i], terminal.data()[i]});
  }
  const EnvTraits traits{.name = name, .spaces = spaces, .masked = masked};
  return scalar_env(traits, cut(num_envs, block_size), Tabular(model, traits));
}

Compiled compiled(const std::string& name, size_t state_size, std::uintptr_t reset,
                  std::uintptr_t step, std::uintptr_t info,
                  const py::array_t<double, py::array::c_style>& params) {
  require(reset != 0 && step != 0, "a compiled function is missing");
  return {name,
          state_size,
          std::bit_cast<decltype(&pgcore_env_reset)>(reset),
          std::bit_cast<decltype(&pgcore_env_step)>(step),
          std::bit_cast<decltype(&pgcore_env_info)>(info),
          params.data()};
}

// Each reporting episode's environment, and its row of numbers.
py::tuple read_reports(const Env& env) {
  Reports all;
  {
    const NativeCall call(nullptr, &env);
    for (const Reports& block : env.reports) {
      all.envs.insert(all.envs.end(), block.envs.begin(), block.envs.end());
      all.rows.insert(all.rows.end(), block.rows.begin(), block.rows.end());
    }
  }
  auto envs = new_array<std::int64_t>({all.envs.size()});
  auto rows = new_array<double>({all.envs.size(), env.traits.reported});
  std::copy_n(all.envs.data(), envs.size(), envs.mutable_data());
  std::copy_n(all.rows.data(), rows.size(), rows.mutable_data());
  return py::make_tuple(envs, rows);
}

py::tuple step(Stepper& stepper, const Array<float>& actions, std::int32_t time_limit) {
  const Env& env = stepper.env;
  const size_t count = env.blocks.num_envs;
  const size_t width = env.traits.spaces.action_width();
  require_shape(actions, {count, width}, "actions");
  const ConstTable table{actions.data(), width, 1};
  auto obs = new_array<float>({count, env.obs_width()});
  auto rewards = new_array<double>({count});
  auto terminated = new_array<bool>({count});
  auto truncated = new_array<bool>({count});
  const Stepper::Results results{obs.mutable_data(), rewards.mutable_data(),
                                 terminated.mutable_data(), truncated.mutable_data()};
  {
    const NativeCall call(nullptr, &env);
    env.traits.spaces.check_actions(table, count);
    stepper.env.entered([&] { stepper.step(table, time_limit, results); });
  }
  return py::make_tuple(obs, rewards, terminated, truncated);
}

}  // namespace

void bind_envs(py::module_& module) {
  using namespace pybind11::literals;
  py::register_exception<EnvFailure>(module, "EnvFailure", PyExc_RuntimeError);
  module.attr("ENV_VERSION") = PGCORE_ENV_VERSION;
  module.attr("TERMINATED") = kTerminated;
  module.attr("TRUNCATED") = kTruncated;
  module.attr("DONE") = kDone;
  module.attr("SKIPPED") = kSkipped;

  py::class_<Env> env(module, "Env");
  bind_state(env, [](Env& self) { return Owners{nullptr, &self}; });
  env.def_property_readonly("num_envs", [](const Env& self) { return self.blocks.num_envs; })
      .def_property_readonly("block_size", [](const Env& self) { return self.blocks.size; })
      .def_property_readonly("masked", [](const Env& self) { return self.traits.masked; })
      .def("reports", &read_reports);

  module.def(
      "classic_control_env",
      [](size_t num_envs, size_t block_size, const std::string& id) {
        return make_classic_control(id, cut(num_envs, block_size));
      },
      py::kw_only(), "num_envs"_a, "block_size"_a, "name"_a);
  module.def("tabular_env", &tabular_env, py::kw_only(), "num_envs"_a, "block_size"_a, "name"_a,
             "spaces"_a, "observations"_a, "row_ends"_a, "probabilities"_a, "next_states"_a,
             "rewards"_a, "terminal"_a, "reward_std"_a);
  module.def(
      "contextual_bandit_env",
      [](size_t num_envs, size_t block_size, const std::string& name, size_t arms,
         const std::vector<double>& weights, double reward_std) {
        require(arms <= Spaces::kMaxChoices, "too many arms");
        return scalar_env({.name = name,
                           .spaces = {arms * weights.size(), {}, {arms}, {}, {}},
                           .cost = 60 * arms * weights.size()},
                          cut(num_envs, block_size), ContextualBandit{arms, weights, reward_std});
      },
      py::kw_only(), "num_envs"_a, "block_size"_a, "name"_a, "arms"_a, "weights"_a, "reward_std"_a);
  bind_settings<UserEnv>(module, "UserEnv")
      .def_readwrite("num_envs", &UserEnv::num_envs)
      .def_readwrite("block_size", &UserEnv::block_size)
      .def_readwrite("name", &UserEnv::name)
      .def_readwrite("spaces", &UserEnv::spaces)
      .def_readwrite("masked", &UserEnv::masked)
      .def_readwrite("reported", &UserEnv::reported)
      .def_readwrite("reports_always", &UserEnv::reports_always)
      .def_readwrite("cost", &UserEnv::cost);
  // It keeps the array of parameters alive, and through that the code.
  py::class_<Compiled>(module, "Compiled")
      .def(py::init(&compiled), py::kw_only(), "name"_a, "state_size"_a, "reset"_a, "step"_a,
           "info"_a, py::arg("params").noconvert(), py::keep_alive<1, 7>());
  module.def("compiled_env", &UserEnv::with<Compiled>, py::keep_alive<0, 2>());
  module.def(
      "python_env",
      [](size_t num_envs, const std::string& name, const Spaces& spaces, bool masked,
         bool can_pause, size_t first_number, size_t number_step,
         py::object adapter) -> std::unique_ptr<Env> {
        return std::make_unique<PythonEnv>(EnvTraits{.name = name,
                                                     .spaces = spaces,
                                                     .masked = masked,
                                                     .thread_safe = false,
                                                     .can_pause = can_pause,
                                                     .cost = 3000,
                                                     .first_number = first_number,
                                                     .number_step = number_step},
                                           num_envs, std::move(adapter));
      },
      py::kw_only(), "num_envs"_a, "name"_a, "spaces"_a, "masked"_a, "can_pause"_a,
      "first_number"_a, "number_step"_a, "adapter"_a);

  py::class_<Stepper> stepper(module, "Stepper");
  bind_state(stepper, [](Stepper& self) { return Owners{nullptr, &self.env}; });
  stepper.def(py::init<Env&>(), py::keep_alive<1, 2>())
      .def("observe",
           [](Stepper& self) {
             const NativeCall call(nullptr, &self.env);
             self.observe();
           })
      .def("reset",
           [](Stepper& self) {
             auto obs = new_array<float>({self.env.blocks.num_envs, self.env.obs_width()});
             float* data = obs.mutable_data();
             const NativeCall call(nullptr, &self.env);
             self.env.entered([&] { self.reset(data); });
             return obs;
           })
      .def("step", &step);
}

}  // namespace pgcore
