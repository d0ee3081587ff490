#include <pybind11/functional.h>

#include "bindings/user_env.h"
#include "envs/mujoco/compiled_task.h"
#include "envs/mujoco/stock_task.h"

namespace pgcore {

void bind_mujoco(py::module_& module) {
  using namespace pybind11::literals;
  using mujoco::Part;
  using mujoco::World;

  py::class_<Part>(module, "MujocoPart")
      .def(py::init<std::string, size_t, size_t>())
      .def_readwrite("least", &Part::least);
  bind_settings<World>(module, "MujocoWorld")
      .def_readwrite("model", &World::model)
      .def_readwrite("model_bytes", &World::model_bytes)
      .def_readwrite("first_row", &World::first_row)
      .def_readwrite("physics", &World::physics)
      .def_readwrite("positions", &World::positions)
      .def_readwrite("velocities", &World::velocities)
      .def_readwrite("watch", &World::watch)
      .def_readwrite("own", &World::own)
      .def_readwrite("model_fields", &World::model_fields)
      .def_readwrite("outputs", &World::outputs)
      .def_readwrite("offsets", &World::offsets)
      .def_readwrite("afterwards", &World::afterwards)
      .def_readwrite("warnings", &World::warnings)
      .def_readwrite("warning_ints", &World::warning_ints)
      .def_readwrite("timestep", &World::timestep)
      .def_readwrite("no_stage", &World::no_stage)
      .def_readwrite("all_stages", &World::all_stages);

  const py::class_<mujoco::Task, std::shared_ptr<mujoco::Task>> task(module, "MujocoTask");
  py::class_<mujoco::StockTask, mujoco::Task, std::shared_ptr<mujoco::StockTask>>(module,
                                                                                  "StockTask")
      .def(py::init([](const std::string& id, decltype(mujoco::Setup::find_field) field,
                       decltype(mujoco::Setup::find_numbers) numbers,
                       decltype(mujoco::Setup::body) body) {
             return mujoco::make_stock_task(
                 id, {std::move(field), std::move(numbers), std::move(body)});
           }),
           "id"_a, py::kw_only(), "field"_a, "numbers"_a, "body"_a)
      .def_readonly("places", &mujoco::StockTask::places)
      .def_readonly("terms", &mujoco::StockTask::terms);
  module.def(
      "compiled_task",
      [](const Compiled& functions) -> std::shared_ptr<mujoco::Task> {
        return std::make_shared<mujoco::CompiledTask>(functions);
      },
      py::keep_alive<0, 1>());

  // `owner` holds the model, whose address is in `world`.
  module.def(
      "mujoco_env",
      [](const UserEnv& env, const mujoco::FindSymbol& symbols, const World& world,
         const std::shared_ptr<mujoco::Task>& work, const py::object& /*owner*/) {
        return env.with(mujoco::Dynamics(env.traits(), env.num_envs, symbols, world, work));
      },
      py::keep_alive<0, 4>(), py::keep_alive<0, 5>());
}

}  // namespace pgcore
