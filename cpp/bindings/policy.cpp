#include "bindings/bindings.h"
#include "learn/losses.h"
#include "policy/queries.h"

namespace pgcore {
namespace {

// Rows of observations from Python. A mask shows in their width.
struct ObsRows {
  ObsRows(const Policy& policy, const Array<float>& array) {
    const Spaces& spaces = policy.spaces;
    obs.masked = array.ndim() == 2 && extent(array, 1) > spaces.obs_width(false);
    const size_t width = spaces.obs_width(obs.masked);
    count = rows_of(array, width, "obs");
    obs.table = {array.data(), width, 1};
    spaces.check_observations(obs, count);
  }

  [[nodiscard]] ConstTable actions(const Policy& policy, const Array<float>& array) const {
    require_shape(array, {count, policy.spaces.action_width()}, "actions");
    const ConstTable table{array.data(), policy.spaces.action_width(), 1};
    policy.spaces.check_actions(table, count);
    return table;
  }

  Observations obs;
  size_t count;
};

template <class Fill>
py::array_t<float> answer(Policy& policy, size_t count, size_t width, Fill fill) {
  auto out = new_array<float>({count, width});
  const Table table{out.mutable_data(), width, 1};
  const NativeCall call(&policy);
  fill(table);
  if (!Spaces::all_finite(table.data, count * width)) {
    throw NumericalError("the result overflows float32: the inputs or weights are too large");
  }
  return out;
}

py::array_t<float> grad_log_prob(Policy& policy, const Array<float>& obs,
                                 const Array<float>& actions, const Array<float>& weights) {
  const ObsRows rows(policy, obs);
  require_shape(weights, {rows.count}, "weights");
  const ConstTable taken = rows.actions(policy, actions);
  for (size_t i = 0; rows.obs.masked && i < rows.count; ++i) {
    require(
        weights.data()[i] == 0 || policy.spaces.is_legal(&rows.obs.table.at(i, 0), &taken.at(i, 0)),
        "an action is illegal under its mask, so its log-probability has no gradient");
  }
  const PolicyLoss loss{policy, {rows.obs, taken, weights.data()}};
  return answer(policy, 1, policy.parameters.size(), [&](Table out) {
    Gradient gradient(policy.parameters.size(), 3 * policy.cost());
    gradient.samples = Samples::run(0, rows.count);
    gradient.loss = std::cref(loss);
    Gradient::accumulate({policy.pool}, {}, std::array{&gradient});
    std::ranges::copy(gradient.values(), out.data);
  });
}

// Adds `parameters` and `layers` to a policy or a critic.
template <class Class, class PolicyOf>
void bind_network(Class& bound, PolicyOf policy_of) {
  using Model = typename Class::type;
  bound.def_property(
      "parameters",
      [=](Model& model) {
        auto out = new_array<float>({model.parameters.size()});
        float* data = out.mutable_data();
        const NativeCall call(policy_of(model));
        std::ranges::copy(model.parameters.span(), data);
        return out;
      },
      [=](Model& model, const Array<float>& values) {
        require_shape(values, {model.parameters.size()}, "parameters");
        const float* data = values.data();
        const NativeCall call(policy_of(model));
        std::copy_n(data, model.parameters.size(), model.parameters.data());
      });
  bound.def_property_readonly("size", [](const Model& model) { return model.parameters.size(); });
  bound.def_property_readonly("layers", [](const Model& model) {
    std::vector<std::tuple<size_t, size_t, bool>> shapes;
    for (const Layer& layer : model.network.layers()) {
      shapes.emplace_back(layer.table_rows + layer.inputs, layer.outputs, layer.bias);
    }
    return shapes;
  });
}

Activation activation_named(const std::string& name) {
  require(name == "tanh" || name == "relu", "activation must be 'tanh' or 'relu'");
  return name == "tanh" ? Activation::kTanh : Activation::kRelu;
}

void bind_critic(py::module_& module) {
  py::class_<Critic> critic(module, "Critic");
  critic.def(py::init([](Policy& policy, std::vector<size_t> hidden, const std::string& activation,
                         bool takes_actions) {
               return std::make_unique<Critic>(policy, std::move(hidden),
                                               activation_named(activation), takes_actions);
             }),
             py::keep_alive<1, 2>());
  bind_network(critic, [](Critic& self) { return &self.policy; });
  critic.def("values", [](Critic& self, const Array<float>& obs,
                          const std::optional<Array<float>>& actions) {
    require(actions.has_value() == self.takes_actions, "q takes actions, and v does not");
    const ObsRows rows(self.policy, obs);
    const ConstTable taken = actions ? rows.actions(self.policy, *actions) : ConstTable{};
    return answer(self.policy, rows.count, 1, [&](Table out) {
      self.evaluate(rows.obs.table, taken, Samples::run(0, rows.count), out.data);
    });
  });
}

}  // namespace

void bind_policy(py::module_& module) {
  py::class_<Policy> policy(module, "Policy");
  policy.def(py::init([](const Spaces& spaces, std::vector<size_t> hidden,
                         const std::string& activation, bool shared, size_t threads) {
    return std::make_unique<Policy>(spaces, std::move(hidden), activation_named(activation), shared,
                                    threads);
  }));
  bind_network(policy, [](Policy& self) { return &self; });
  bind_state(policy, [](Policy& self) { return Owners{&self, nullptr}; });
  policy.def_readwrite("draws", &Policy::draws);
  policy.attr("OBS_CLIP") = Normalizer::kClip;
  policy.def_property_readonly("threads", [](const Policy& self) { return self.pool.threads(); })
      .def_property_readonly("action_scaling",
                             [](const Policy& self) {
                               return std::pair(self.distribution.centre(),
                                                self.distribution.half_range());
                             })
      .def_property_readonly(
          "obs_scaling",
          [](Policy& self) -> std::optional<std::pair<std::vector<float>, std::vector<float>>> {
            const NativeCall call(&self);
            if (!self.normalizer.active()) return std::nullopt;
            const auto shift = self.normalizer.shift.span();
            const auto scale = self.normalizer.scale.span();
            return {{{shift.begin(), shift.end()}, {scale.begin(), scale.end()}}};
          })
      .def("act",
           [](Policy& self, const Array<float>& obs, std::optional<std::uint64_t> seed) {
             const ObsRows rows(self, obs);
             return answer(self, rows.count, self.spaces.action_width(),
                           [&](Table out) { act(self, rows.obs, rows.count, seed, out); });
           })
      .def("probs",
           [](Policy& self, const Array<float>& obs) {
             const ObsRows rows(self, obs);
             return answer(self, rows.count, self.spaces.logits(),
                           [&](Table out) { probs(self, rows.obs, rows.count, out); });
           })
      .def("log_prob",
           [](Policy& self, const Array<float>& obs, const Array<float>& actions) {
             const ObsRows rows(self, obs);
             const ConstTable taken = rows.actions(self, actions);
             return answer(self, rows.count, 1,
                           [&](Table out) { log_probs(self, rows.obs, taken, rows.count, out); });
           })
      .def("entropy",
           [](Policy& self, const Array<float>& obs) {
             const ObsRows rows(self, obs);
             return answer(self, rows.count, 1,
                           [&](Table out) { entropies(self, rows.obs, rows.count, out); });
           })
      .def("grad_log_prob", &grad_log_prob);
  bind_critic(module);
}

}  // namespace pgcore
