#include "bindings/bindings.h"
#include "learn/learner.h"
#include "learn/losses/clipped.h"
#include "learn/losses/compiled.h"
#include "learn/losses/score.h"
#include "rollout/collector.h"

namespace pgcore {
namespace {

Baseline baseline_named(const std::string& name) {
  static constexpr std::array kNames{"none", "mean", "leave-one-out", "running-mean", "value"};
  const auto index = static_cast<size_t>(std::ranges::find(kNames, name) - kNames.begin());
  require(index < kNames.size(), "unknown baseline");
  return static_cast<Baseline>(index);
}

template <class Work>
auto locked(Estimator& estimator, Work work) {
  const NativeCall call(&estimator.model.context, &estimator.batch.env);
  return work();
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
  using Rule = EstimatorSettings;
  bind_settings<Rule>(module, "EstimatorSettings")
      .def_readwrite("gamma", &Rule::gamma)
      .def_readwrite("gae_lambda", &Rule::lambda)
      .def_readwrite("n_steps", &Rule::n_steps)
      .def_readwrite("bootstrap", &Rule::bootstrap)
      .def_readwrite("whole_return", &Rule::whole_return)
      .def_property(
          "baseline", nullptr,
          [](Rule& self, const std::string& name) { self.baseline = baseline_named(name); })
      .def_readwrite("discount_steps", &Rule::discount_steps)
      .def_readwrite("differential", &Rule::differential)
      .def_readwrite("reward_rate_lr", &Rule::reward_rate_lr)
      .def_readwrite("objective_scale", &Rule::objective_scale)
      .def_readwrite("scale_rewards", &Rule::scale_rewards)
      .def_readwrite("normalize", &Rule::normalize);

  py::class_<Estimator> estimator(module, "Estimator");
  bind_state(estimator,
             [](Estimator& self) { return Owners{&self.model.context, &self.batch.env}; });
  estimator
      .def(py::init([](Model& model, Collector& collector) {
             const NativeCall call(&model.context, &collector.env);
             return std::make_unique<Estimator>(model, collector.batch);
           }),
           py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def("configure",
           [](Estimator& self, const Rule& rule) { locked(self, [&] { self.configure(rule); }); })
      .def("estimate",
           [](Estimator& self, bool learn) { locked(self, [&] { self.estimate(learn); }); })
      .def("weigh", [](Estimator& self) { locked(self, [&] { self.weigh(); }); })
      .def("observe", [](Estimator& self) { return locked(self, [&] { return self.observe(); }); })
      .def_readonly("explained_variance", &Estimator::explained_variance)
      .def_property_readonly("reward_scale", &Estimator::reward_scale)
      .def_readwrite("reward_rate", &Estimator::reward_rate);
}

void bind_losses(py::module_& module) {
  using namespace pybind11::literals;
  py::class_<Loss>(module, "Loss").def_property_readonly("uses_ratio", [](const Loss& self) {
    return self.uses.ratio;
  });
  module.attr("TILE") = kTile;
  module.def("score_loss", &score_loss, py::kw_only(), "entropy_coef"_a);
  module.def("clipped_loss", &clipped_loss, py::kw_only(), "clip"_a, "entropy_coef"_a);
  module.def(
      "compiled_loss",
      [](std::uintptr_t address, const std::vector<double>& coefs, bool entropy, bool value) {
        require(address != 0, "the compiled function is missing");
        return compiled_loss(std::bit_cast<LossFunction>(address), coefs, entropy, value);
      },
      py::kw_only(), "address"_a, "coefs"_a, "uses_entropy"_a, "uses_value"_a);
}

size_t policy_size(const Learner& learner) {
  return learner.estimator.model.range_of("policy").size();
}

template <class Compute>
py::array_t<float> like_parameters(Learner& learner, Compute compute) {
  auto out = new_array<float>({policy_size(learner)});
  float* data = out.mutable_data();
  locked(learner.estimator, [&] { std::ranges::copy(compute(), data); });
  return out;
}

Buffer<float> as_parameters(const Learner& learner, const Array<float>& values) {
  require_shape(values, {policy_size(learner)}, "the vector");
  return padded(values);
}

void bind_learner(py::module_& module) {
  using namespace pybind11::literals;
  using Rule = UpdateSettings;
  bind_settings<Rule>(module, "UpdateSettings")
      .def_readwrite("epochs", &Rule::epochs)
      .def_readwrite("critic_epochs", &Rule::critic_epochs)
      .def_readwrite("minibatch_size", &Rule::minibatch_size)
      .def_readwrite("value_coef", &Rule::value_coef)
      .def_readwrite("adam_epsilon", &Rule::adam_epsilon)
      .def_readwrite("max_grad_norm", &Rule::max_grad_norm);

  py::class_<UpdateReport>(module, "UpdateReport")
      .def_readonly("objective", &UpdateReport::objective)
      .def_readonly("entropy", &UpdateReport::entropy)
      .def_readonly("kl", &UpdateReport::kl)
      .def_readonly("clip_fraction", &UpdateReport::clip_fraction)
      .def_readonly("grad_norm", &UpdateReport::grad_norm)
      .def_readonly("value_loss", &UpdateReport::value_loss);

  py::class_<Learner> learner(module, "Learner");
  bind_state(learner, [](Learner& self) {
    return Owners{&self.estimator.model.context, &self.estimator.batch.env};
  });
  learner
      .def(py::init<Estimator&, bool, std::uint64_t>(), "estimator"_a, py::kw_only(), "adam"_a,
           "seed"_a, py::keep_alive<1, 2>())
      .def("configure",
           [](Learner& self, const Rule& rule, const Loss& loss) {
             locked(self.estimator, [&] { self.configure(rule, loss); });
           })
      .def(
          "update",
          [](Learner& self, double lr, double critic_lr) {
            return locked(self.estimator, [&] { return self.update(lr, critic_lr); });
          },
          py::kw_only(), "lr"_a, "critic_lr"_a)
      .def("gradient",
           [](Learner& self) { return like_parameters(self, [&] { return self.gradient(); }); })
      .def_readonly("entropy", &Learner::entropy)
      .def("fisher_product",
           [](Learner& self, const Array<float>& vector) {
             const Buffer<float> direction = as_parameters(self, vector);
             return like_parameters(self, [&] { return self.fisher_product(direction.data()); });
           })
      .def(
          "try_step",
          [](Learner& self, const Array<float>& vector, float entropy_coef) {
            const Buffer<float> candidate = as_parameters(self, vector);
            return locked(self.estimator,
                          [&] { return self.try_step(candidate.data(), entropy_coef); });
          },
          "candidate"_a, py::kw_only(), "entropy_coef"_a);
}

}  // namespace

void bind_learn(py::module_& module) {
  using namespace pybind11::literals;
  module.def("returns", &returns, "rewards"_a, "flags"_a, "next_values"_a, py::kw_only(), "gamma"_a,
             "lam"_a, "n_steps"_a);
  bind_estimator(module);
  bind_losses(module);
  bind_learner(module);
}

}  // namespace pgcore
