#include "bindings/bindings.h"
#include "rollout/collector.h"

namespace pgcore {
namespace {

py::tuple read_episodes(const Collector& collector) {
  const std::vector<Episode> episodes = [&] {
    const NativeCall call(nullptr, &collector.env);
    return collector.episodes();
  }();
  auto returns = new_array<double>({episodes.size()});
  auto lengths = new_array<std::int64_t>({episodes.size()});
  std::ranges::transform(episodes, returns.mutable_data(), &Episode::total);
  std::ranges::transform(episodes, lengths.mutable_data(), &Episode::length);
  return py::make_tuple(returns, lengths);
}

// Each member runs the plan on a block of its own, in as many rounds as that takes.
py::tuple score(Collector& collector, Model& model, const Plan& plan, const Array<float>& members) {
  const size_t size = model.range_of("policy").size();
  const size_t count = rows_of(members, size, "members");
  const Buffer<float> weights = padded(members);
  auto scores = new_array<double>({count});
  double* means = scores.mutable_data();
  Tally total;
  {
    const NativeCall call(&model.context, &collector.env);
    const size_t blocks = collector.env.blocks.count();
    for (size_t first = 0; first < count; first += blocks) {
      const size_t playing = std::min(blocks, count - first);
      total.add(collector.collect(model, plan, {&weights[first * size], size, playing}));
      for (size_t block = 0; block < playing; ++block) {
        const Tally& tally = collector.tally(block);
        means[first + block] = tally.return_sum / static_cast<double>(tally.episodes);
      }
    }
  }
  return py::make_tuple(scores, total);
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

  py::class_<Tally>(module, "Tally")
      .def_readonly("steps", &Tally::steps)
      .def_readonly("episodes", &Tally::episodes)
      .def_readonly("terminations", &Tally::terminations)
      .def_readonly("return_sum", &Tally::return_sum)
      .def_readonly("length_sum", &Tally::length_sum)
      .def_readonly("longest", &Tally::longest);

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
      .def("score", &score)
      .def("batch", [](const Collector& self) { return read_batch(self.batch); })
      .def("write_column",
           [](const Collector& self, const std::string& name, const Array<float>& values) {
             write_column(self.batch, name, values);
           })
      .def("episodes", &read_episodes);
}

}  // namespace pgcore
