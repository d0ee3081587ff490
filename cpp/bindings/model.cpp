#include "bindings/bindings.h"
#include "learn/losses/score.h"
#include "learn/objective.h"
#include "model/queries.h"

namespace pgcore {
namespace {

// Rows of observations from Python. A mask shows in their width.
struct ObsRows {
  ObsRows(const Model& model, const Array<float>& array) {
    const Spaces& spaces = model.spaces;
    obs.masked = array.ndim() == 2 && extent(array, 1) > spaces.obs_width(false);
    const size_t width = spaces.obs_width(obs.masked);
    count = rows_of(array, width, "obs");
    obs.table = {array.data(), width, 1};
    spaces.check_observations(obs, count);
  }

  [[nodiscard]] ConstTable actions(const Model& model, const Array<float>& array) const {
    require_shape(array, {count, model.spaces.action_width()}, "actions");
    const ConstTable table{array.data(), model.spaces.action_width(), 1};
    model.spaces.check_actions(table, count);
    return table;
  }

  Observations obs;
  size_t count;
};

template <class Fill>
py::array_t<float> answer(Model& model, size_t count, size_t width, Fill fill) {
  auto out = new_array<float>({count, width});
  const Table table{out.mutable_data(), width, 1};
  const NativeCall call(&model.context);
  fill(table);
  if (!Spaces::all_finite(table.data, count * width)) {
    throw NumericalError("the result overflows float32: the inputs or weights are too large");
  }
  return out;
}

py::array_t<float> ask(Model& model, const Array<float>& obs, size_t width,
                       void (*query)(Model&, Observations, size_t, Table)) {
  const ObsRows rows(model, obs);
  return answer(model, rows.count, width,
                [&](Table out) { query(model, rows.obs, rows.count, out); });
}

py::array_t<float> grad_log_prob(Model& model, const Array<float>& obs, const Array<float>& actions,
                                 const Array<float>& weights) {
  const ObsRows rows(model, obs);
  require_shape(weights, {rows.count}, "weights");
  const ConstTable taken = rows.actions(model, actions);
  for (size_t i = 0; rows.obs.masked && i < rows.count; ++i) {
    require(
        weights.data()[i] == 0 || model.spaces.is_legal(&rows.obs.table.at(i, 0), &taken.at(i, 0)),
        "an action is illegal under its mask, so its log-probability has no gradient");
  }
  Objective objective(model, model.acting, {score_loss(0)});
  objective.data = {{rows.obs, taken}, weights.data()};
  const Range policy = model.range_of("policy");
  return answer(model, 1, policy.size(), [&](Table out) {
    Gradient gradient({policy}, objective.sample_cost());
    gradient.samples = Samples::run(0, rows.count);
    gradient.add = std::cref(objective);
    Gradient::accumulate({model.context.pool}, {}, std::array{&gradient});
    std::ranges::copy(gradient.values(0), out.data);
  });
}

// v without actions, and q with them.
py::array_t<float> values(Model& model, const Array<float>& obs,
                          const std::optional<Array<float>>& actions) {
  const ObsRows rows(model, obs);
  const Inputs inputs{rows.obs, actions ? rows.actions(model, *actions) : ConstTable{}};
  const Pass pass = model.pass(false, actions ? "q" : "value");
  return answer(model, rows.count, 1, [&](Table out) {
    model.evaluate(pass, inputs, Samples::run(0, rows.count), out.data);
  });
}

py::array_t<float> get_parameters(Model& model, const std::string& network) {
  const std::span<float> from = model.parameters_of(network);
  auto out = new_array<float>({from.size()});
  float* data = out.mutable_data();
  const NativeCall call(&model.context);
  std::ranges::copy(from, data);
  return out;
}

void set_parameters(Model& model, const std::string& network, const Array<float>& values) {
  const std::span<float> to = model.parameters_of(network);
  require_shape(values, {to.size()}, "parameters");
  const float* data = values.data();
  const NativeCall call(&model.context);
  std::copy_n(data, to.size(), to.data());
}

}  // namespace

void bind_model(py::module_& module) {
  using namespace pybind11::literals;
  bind_settings<LayerSpec>(module, "LayerSpec")
      .def_readwrite("kind", &LayerSpec::kind)
      .def_readwrite("network", &LayerSpec::network)
      .def_readwrite("sources", &LayerSpec::sources)
      .def_readwrite("target", &LayerSpec::target)
      .def_readwrite("width", &LayerSpec::width)
      .def_readwrite("activation", &LayerSpec::activation)
      .def_readwrite("bias", &LayerSpec::bias)
      .def_readwrite("inner", &LayerSpec::inner);
  module.attr("OBS_CLIP") = Normalizer::kClip;

  py::class_<Model> model(module, "Model");
  bind_state(model, [](Model& self) { return Owners{&self.context, nullptr}; });
  model
      .def(py::init([](Context& context, const Spaces& spaces, const std::vector<LayerSpec>& layers,
                       size_t group_width, const std::vector<size_t>& dense,
                       const std::vector<size_t>& tables) {
             return std::make_unique<Model>(context, spaces, layers, group_width,
                                            Shown{dense, tables});
           }),
           "context"_a, py::kw_only(), "spaces"_a, "layers"_a, "group_width"_a, "shown_dense"_a,
           "shown_tables"_a, py::keep_alive<1, 2>())
      .def_readwrite("draws", &Model::draws)
      .def("get_parameters", &get_parameters)
      .def("set_parameters", &set_parameters)
      .def("values", &values)
      .def("act",
           [](Model& self, const Array<float>& obs, std::optional<std::uint64_t> seed) {
             const ObsRows rows(self, obs);
             return answer(self, rows.count, self.spaces.action_width(),
                           [&](Table out) { act(self, rows.obs, rows.count, seed, out); });
           })
      .def("probs",
           [](Model& self, const Array<float>& obs) {
             return ask(self, obs, self.spaces.logits(), probs);
           })
      .def("std",
           [](Model& self, const Array<float>& obs) {
             return ask(self, obs, self.spaces.continuous(), deviations);
           })
      .def("log_prob",
           [](Model& self, const Array<float>& obs, const Array<float>& actions) {
             const ObsRows rows(self, obs);
             const ConstTable taken = rows.actions(self, actions);
             return answer(self, rows.count, 1,
                           [&](Table out) { log_probs(self, rows.obs, taken, rows.count, out); });
           })
      .def("entropy",
           [](Model& self, const Array<float>& obs) { return ask(self, obs, 1, entropies); })
      .def("grad_log_prob", &grad_log_prob);
}

}  // namespace pgcore
