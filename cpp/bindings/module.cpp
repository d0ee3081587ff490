#include "bindings/bindings.h"

// The build defines PGCORE_MODULE, since each instruction set has a module of its own.
PYBIND11_MODULE(PGCORE_MODULE, module) {
  pgcore::bind_base(module);
  pgcore::bind_policy(module);
  pgcore::bind_envs(module);
  pgcore::bind_rollout(module);
  pgcore::bind_learn(module);
}
