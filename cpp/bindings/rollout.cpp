#include "bindings/bindings.h"
#include "rollout/collector.h"

namespace pgcore {
namespace {

// Each episode's environment, return and length.
py::tuple read_episodes(const Collector& collector) {
  const std::vector<Episode> episodes = [&] {
    const NativeCall call(nullptr, &collector.env);
    return collector.episodes();
  }();
  auto envs = new_array<std::int64_t>({episodes.size()});
  auto returns = new_array<double>({episodes.size()});
  auto lengths = new_array<std::int64_t>({episodes.size()});
  std::ranges::transform(episodes, envs.mutable_data(), &Episode::env);
  std::ranges::transform(episodes, returns.mutable_data(), &Episode::total);
  std::ranges::transform(episodes, lengths.mutable_data(), &Episode::length);
  return py::make_tuple(envs, returns, lengths);
}

py::array return_sums(const Collector& collector) {
  auto sums = new_array<double>({collector.env.blocks.num_envs});
  double* to = sums.mutable_data();
  const NativeCall call(nullptr, &collector.env);
  for (size_t env = 0; env < collector.env.blocks.num_envs; ++env) {
    to[env] = collector.return_sum(env);
  }
  return sums;
}

// Each member runs the plan on a block of its own.
Tally play(Collector& collector, Model& model, const Plan& plan, const Array<float>& members) {
  const size_t size = model.range_of("policy").size();
  const size_t count = rows_of(members, size, "members");
  const Buffer<float> weights = padded(members);
  const NativeCall call(&model.context, &collector.env);
  return collector.collect(model, plan, {weights.data(), size, count});
}

}  // namespace

void bind_rollout(py::module_& module) {
  bind_settings<Plan>(module, "Plan")
      .def_readwrite("steps", &Plan::steps)
      .def_readwrite("episodes", &Plan::episodes)
      .def_readwrite("per_block", &Plan::per_block)
      .def_readwrite("min_steps", &Plan::min_steps)
      .def_readwrite("time_limit", &Plan::time_limit)
      .def_readwrite("deterministic", &Plan::deterministic)
      .def_readwrite("noise_correlation", &Plan::noise_correlation)
      .def_readwrite("discount", &Plan::discount)
      .def_readwrite("keep_steps", &Plan::keep_steps)
      .def_readwrite("keep_log_probs", &Plan::keep_log_probs)
      .def_readwrite("keep_final", &Plan::keep_final)
      .def_readwrite("keep_episodes", &Plan::keep_episodes);

  bind_settings<Tally>(module, "Tally")
      .def_readwrite("steps", &Tally::steps)
      .def_readwrite("episodes", &Tally::episodes)
      .def_readwrite("terminations", &Tally::terminations)
      .def_readwrite("return_sum", &Tally::return_sum)
      .def_readwrite("length_sum", &Tally::length_sum)
      .def_readwrite("longest", &Tally::longest);

  py::class_<Collector> collector(module, "Collector");
  bind_state(collector, [](Collector& self) { return Owners{nullptr, &self.env}; });
  collector.def(py::init<Env&>(), py::keep_alive<1, 2>())
      .def("seed",
           [](Collector& self, std::uint64_t seed, std::uint64_t first_index) {
             const NativeCall call(nullptr, &self.env);
             self.seed(seed, first_index);
           })
      .def("reserve",
           [](Collector& self, size_t steps) {
             const NativeCall call(nullptr, &self.env);
             self.batch.grow(steps);
           })
      .def("collect",
           [](Collector& self, Model& model, const Plan& plan) {
             const NativeCall call(&model.context, &self.env);
             return self.collect(model, plan);
           })
      .def_property_readonly("steps_taken",
                             [](const Collector& self) {
                               const NativeCall call(nullptr, &self.env);
                               return self.tally().steps;
                             })
      .def_property_readonly("masked", [](const Collector& self) { return self.env.traits.masked; })
      .def("restarts",
           [](const Collector& self, const Plan& plan) {
             const NativeCall call(nullptr, &self.env);
             return self.restarts(plan);
           })
      .def("play", &play)
      .def("return_sums", &return_sums)
      .def("stretch", [](const Collector& self) { return read_stretch(self.batch); })
      .def("assemble", [](Collector& self, const std::vector<py::dict>& stretches,
                          bool whole_episodes) { assemble(self.batch, stretches, whole_episodes); })
      .def("batch", [](const Collector& self) { return read_batch(self.batch); })
      .def("write_column",
           [](const Collector& self, const std::string& name, const Array<float>& values) {
             write_column(self.batch, name, values);
           })
      .def("ended", &read_episodes);
}

}  // namespace pgcore
