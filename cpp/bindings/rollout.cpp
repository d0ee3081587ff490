#include "bindings/bindings.h"
#include "rollout/collector.h"

namespace pgcore {
namespace {

// Time-major copies, with zeros where there is no transition. Another call could change the
// batch while the arrays are made, so the size is checked again under the claim.
py::dict read_batch(const Collector& collector) {
  const Trajectory& batch = collector.trajectory;
  const Env& env = collector.env;
  const size_t steps = longest(batch);
  const size_t envs = env.blocks.num_envs;
  const size_t width = env.obs_width();
  const size_t action_width = env.traits.spaces.action_width();
  MemoryBudget::require_room(static_cast<double>(steps * envs) * sizeof(float) *
                             static_cast<double>(3 * width + 3 * action_width + 3));
  py::dict arrays;
  const py::object zeros = py::module_::import("numpy").attr("zeros");
  const auto column = [&]<class T>(const char* name, T /*type*/, auto... inner) {
    auto array = zeros(py::make_tuple(steps, envs, inner...), py::dtype::of<T>())
                     .template cast<py::array_t<T>>();
    arrays[name] = array;
    return array.mutable_data();
  };
  float* obs = column("obs", 0.0F, width);
  float* final_obs = column("final_obs", 0.0F, width);
  float* next_obs = column("next_obs", 0.0F, width);
  float* actions = column("actions", 0.0F, action_width);
  float* log_probs = column("log_probs", 0.0F);
  float* rewards = column("rewards", 0.0F);
  bool* terminated = column("terminated", false);
  bool* truncated = column("truncated", false);
  bool* valid = column("valid", false);
  const NativeCall call(nullptr, &env);
  require(longest(batch) == steps, "the batch changed while it was read");
  const auto copy_row = [](Table from, size_t slot, size_t size, float* to) {
    for (size_t i = 0; i < size; ++i) to[i] = from.at(slot, i);
  };
  const Table obs_table = batch.obs();
  const Table final_table = batch.final_obs();
  const Table action_table = batch.actions();
  for_each_transition(batch, [&](size_t slot, size_t index, size_t next) {
    const std::int32_t flags = batch.flags[slot];
    copy_row(obs_table, slot, width, obs + index * width);
    if (flags != 0) copy_row(final_table, slot, width, final_obs + index * width);
    copy_row(flags != 0 ? final_table : obs_table, flags != 0 ? slot : next, width,
             next_obs + index * width);
    copy_row(action_table, slot, action_width, actions + index * action_width);
    log_probs[index] = batch.log_probs[slot];
    rewards[index] = batch.rewards[slot];
    terminated[index] = (flags & kTerminated) != 0;
    truncated[index] = (flags & kTruncated) != 0;
    valid[index] = true;
  });
  return arrays;
}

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
py::tuple score(Collector& collector, Policy& policy, const Plan& plan,
                const Array<float>& members) {
  const size_t size = policy.parameters.size();
  const size_t count = rows_of(members, size, "members");
  const Buffer<float> weights = padded(members);
  auto scores = new_array<double>({count});
  double* means = scores.mutable_data();
  Tally total;
  {
    const NativeCall call(&policy, &collector.env);
    const size_t blocks = collector.env.blocks.count();
    for (size_t first = 0; first < count; first += blocks) {
      const size_t playing = std::min(blocks, count - first);
      total.add(collector.collect(policy, plan, {&weights[first * size], size, playing}));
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
  using namespace pybind11::literals;
  py::class_<Plan>(module, "Plan")
      .def(py::init<size_t, size_t, bool, size_t, std::int32_t, bool, float, double, bool, bool,
                    std::int32_t, bool>(),
           py::kw_only(), "steps"_a = 0, "episodes"_a = 0, "per_block"_a = false, "min_steps"_a = 0,
           "time_limit"_a = 0, "deterministic"_a = false, "noise_correlation"_a = 0,
           "discount"_a = 1, "keep_steps"_a = true, "keep_log_probs"_a = true,
           "keep_final"_a = kDone, "keep_episodes"_a = false);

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
             self.trajectory.grow(steps);
           })
      .def("collect",
           [](Collector& self, Policy& policy, const Plan& plan) {
             const NativeCall call(&policy, &self.env);
             return self.collect(policy, plan);
           })
      .def_property_readonly("steps_taken",
                             [](const Collector& self) {
                               const NativeCall call(nullptr, &self.env);
                               return self.tally().steps;
                             })
      .def_property_readonly("masked", [](const Collector& self) { return self.env.traits.masked; })
      .def("score", &score)
      .def("batch", &read_batch)
      .def("episodes", &read_episodes);
}

}  // namespace pgcore
