#include "bindings/bindings.h"
#include "check/known_answers.h"

// The build defines PGCORE_MODULE, since each instruction set has a module of its own.
PYBIND11_MODULE(PGCORE_MODULE, module) {
  // Before any type is registered, so that another build can still be imported.
  std::string wrong;
  for (const auto& name : pgcore::wrong_answers()) wrong += (wrong.empty() ? "" : ", ") + name;
  if (!wrong.empty()) throw pybind11::import_error("it computes wrong results in " + wrong);

  pgcore::bind_base(module);
  pgcore::bind_model(module);
  pgcore::bind_envs(module);
  pgcore::bind_turns(module);
  pgcore::bind_mujoco(module);
  pgcore::bind_rollout(module);
  pgcore::bind_learn(module);
  pgcore::bind_probes(module);
}
