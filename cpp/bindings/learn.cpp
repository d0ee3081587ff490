#include "bindings/bindings.h"
#include "learn/learner.h"
#include "rollout/collector.h"

namespace pgcore {
namespace {

// combine(array, maxima) sums an array in place across processes, or takes its maxima.
AllReduce all_reduce(const py::object& combine) {
  if (combine.is_none()) return {};
  const auto through_python = [&](bool maxima) {
    return [combine, maxima]<class T>(std::span<T> values) {
      NativeCall::in_python([&] {
        const py::array_t<T> copy(static_cast<py::ssize_t>(values.size()), values.data());
        call_python(combine, copy, maxima);
        std::copy_n(copy.data(), values.size(), values.data());
      });
    };
  };
  return {through_python(false), through_python(false), through_python(true)};
}

Baseline baseline_named(const std::string& name) {
  static constexpr std::array kNames{"none", "mean", "leave-one-out", "running-mean", "value"};
  const auto index = static_cast<size_t>(std::ranges::find(kNames, name) - kNames.begin());
  require(index < kNames.size(), "unknown baseline");
  return static_cast<Baseline>(index);
}

template <class Work>
auto locked(Estimator& estimator, Work work) {
  const NativeCall call(&estimator.policy, &estimator.batch.env);
  return work();
}

// (values, next_values), time-major and in the environment's units of reward.
py::tuple read_values(Estimator& self) {
  const Trajectory& batch = self.batch;
  const size_t steps = longest(batch);
  const Blocks blocks = batch.env.blocks;
  auto both = new_array<float>({2, steps, blocks.num_envs});
  float* values = both.mutable_data();
  float* next = values + steps * blocks.num_envs;
  locked(self, [&] {
    std::fill_n(values, 2 * steps * blocks.num_envs, 0.0F);
    if (self.critic == nullptr) return;
    require(self.values.size() >= batch.slots() && longest(batch) == steps, "no estimate to read");
    const float unit = 1 / self.reward_scale();
    for_each_transition(batch, [&](size_t slot, size_t index, size_t next_slot) {
      const std::int32_t flags = batch.flags[slot];
      values[index] = unit * self.values[slot];
      if (flags == 0) next[index] = unit * self.values[next_slot];
      if (flags == kTruncated) next[index] = unit * self.final_values[slot];
    });
  });
  return py::make_tuple(both[py::int_(0)], both[py::int_(1)]);
}

void write_advantages(Estimator& self, const Array<float>& advantages) {
  const size_t steps = rows_of(advantages, self.batch.env.blocks.num_envs, "advantages");
  const float* data = advantages.data();
  locked(self, [&] {
    require(self.advantages.size() >= self.batch.slots() && longest(self.batch) == steps,
            "advantages has the wrong shape");
    const float scale = self.reward_scale();
    for_each_transition(self.batch, [&](size_t slot, size_t index, size_t /*next*/) {
      self.advantages[slot] = scale * data[index];
    });
  });
}

py::array_t<float> returns(const Array<float>& rewards, const Array<std::int32_t>& flags,
                           const std::optional<Array<float>>& next_values, float gamma,
                           float lambda, size_t n_steps) {
  require(rewards.ndim() == 2, "rewards must be (steps, lanes)");
  const size_t steps = extent(rewards, 0);
  const size_t lanes = extent(rewards, 1);
  require_shape(flags, {steps, lanes}, "flags");
  if (next_values) require_shape(*next_values, {steps, lanes}, "next_values");
  const auto paid = padded(rewards);
  const auto endings = padded(flags);
  const auto values = next_values ? padded(*next_values) : Buffer<float>();
  auto out = new_array<float>({steps, lanes});
  float* data = out.mutable_data();
  const NativeCall call(nullptr);
  ThreadPool alone(1);
  compute_returns({steps, lanes, paid.data(), endings.data(), values.data(), values.data()},
                  {gamma, lambda, n_steps}, data, [&](size_t cost) { alone.poll(0, cost); });
  if (!Spaces::all_finite(data, steps * lanes))
    throw NumericalError("the returns overflow float32");
  return out;
}

void bind_estimator(py::module_& module) {
  using namespace pybind11::literals;
  py::class_<Estimator> estimator(module, "Estimator");
  bind_state(estimator, [](Estimator& self) { return Owners{&self.policy, &self.batch.env}; });
  estimator
      .def(py::init([](Policy& policy, const Collector& collector, Critic* critic, Critic* q_critic,
                       const py::object& combine) {
             return std::make_unique<Estimator>(policy, collector.trajectory, critic, q_critic,
                                                all_reduce(combine));
           }),
           "policy"_a, "collector"_a, "critic"_a = nullptr, "q_critic"_a = nullptr,
           "all_reduce"_a = py::none(), py::keep_alive<1, 2>(), py::keep_alive<1, 3>(),
           py::keep_alive<1, 4>(), py::keep_alive<1, 5>())
      .def(
          "configure",
          [](Estimator& self, float gamma, float lambda, size_t n_steps, bool bootstrap,
             bool whole_return, const std::string& baseline, bool discount_steps, bool differential,
             double reward_rate_lr, double objective_scale, bool scale_rewards, bool normalize) {
            locked(self, [&] {
              self.configure({gamma, lambda, n_steps, bootstrap, whole_return,
                              baseline_named(baseline), discount_steps, differential,
                              reward_rate_lr, objective_scale, scale_rewards, normalize});
            });
          },
          py::kw_only(), "gamma"_a = 1, "gae_lambda"_a = 1, "n_steps"_a = 0, "bootstrap"_a = false,
          "whole_return"_a = false, "baseline"_a = "none", "discount_steps"_a = false,
          "differential"_a = false, "reward_rate_lr"_a = 0, "objective_scale"_a = 1,
          "scale_rewards"_a = false, "normalize"_a = false)
      .def("estimate",
           [](Estimator& self, bool learn) { locked(self, [&] { self.estimate(learn); }); })
      .def("weigh", [](Estimator& self) { locked(self, [&] { self.weigh(); }); })
      .def("observe", [](Estimator& self) { return locked(self, [&] { return self.observe(); }); })
      .def("values", &read_values)
      .def("set_advantages", &write_advantages)
      .def_readonly("explained_variance", &Estimator::explained_variance)
      .def_property_readonly("reward_scale", &Estimator::reward_scale)
      .def_readwrite("reward_rate", &Estimator::reward_rate);
}

template <class Compute>
py::array_t<float> like_parameters(Learner& learner, Compute compute) {
  auto out = new_array<float>({learner.estimator.policy.parameters.size()});
  float* data = out.mutable_data();
  locked(learner.estimator, [&] { std::ranges::copy(compute(), data); });
  return out;
}

Buffer<float> as_parameters(const Learner& learner, const Array<float>& values) {
  require_shape(values, {learner.estimator.policy.parameters.size()}, "the vector");
  return padded(values);
}

}  // namespace

void bind_learn(py::module_& module) {
  using namespace pybind11::literals;
  module.def("returns", &returns);
  module.def("shuffled", [](std::uint32_t count, std::uint64_t seed, std::uint64_t pass) {
    auto order = new_array<std::uint32_t>({count});
    const std::span values(order.mutable_data(), count);
    std::iota(values.begin(), values.end(), 0U);
    shuffle(values, seed, pass);
    return order;
  });
  bind_estimator(module);

  py::class_<Learner> learner(module, "Learner");
  bind_state(learner, [](Learner& self) {
    return Owners{&self.estimator.policy, &self.estimator.batch.env};
  });
  learner
      .def(py::init<Estimator&, bool>(), "estimator"_a, py::kw_only(), "adam"_a,
           py::keep_alive<1, 2>())
      .def(
          "configure",
          [](Learner& self, size_t epochs, size_t critic_epochs, size_t minibatch_size, float clip,
             float entropy_coef, float adam_epsilon, float max_grad_norm, std::uint64_t seed) {
            const OptimizerSettings optimizer{adam_epsilon, max_grad_norm};
            locked(self.estimator, [&] {
              self.configure(
                  {epochs, critic_epochs, minibatch_size, clip, entropy_coef, optimizer, seed});
            });
          },
          py::kw_only(), "epochs"_a, "critic_epochs"_a, "minibatch_size"_a, "clip"_a,
          "entropy_coef"_a, "adam_epsilon"_a, "max_grad_norm"_a, "seed"_a)
      .def("update",
           [](Learner& self, double lr, double critic_lr) {
             const UpdateReport report =
                 locked(self.estimator, [&] { return self.update(lr, critic_lr); });
             return std::tuple(report.entropy, report.kl, report.clip_fraction, report.grad_norm,
                               report.value_loss);
           })
      .def("gradient",
           [](Learner& self) { return like_parameters(self, [&] { return self.gradient(); }); })
      .def_readonly("entropy", &Learner::entropy)
      .def("fisher_product",
           [](Learner& self, const Array<float>& vector) {
             const Buffer<float> direction = as_parameters(self, vector);
             return like_parameters(self, [&] { return self.fisher_product(direction.data()); });
           })
      .def("try_step", [](Learner& self, const Array<float>& vector) {
        const Buffer<float> candidate = as_parameters(self, vector);
        return locked(self.estimator, [&] { return self.try_step(candidate.data()); });
      });
}

}  // namespace pgcore
