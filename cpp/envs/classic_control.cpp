#include "envs/classic_control.h"

#include "envs/acrobot.h"
#include "envs/cartpole.h"
#include "envs/mountain_car.h"
#include "envs/pendulum.h"

namespace pgcore {

std::unique_ptr<Env> make_classic_control(const std::string& id, Blocks blocks) {
  if (id == "CartPole-v0" || id == "CartPole-v1")
    return std::make_unique<VectorEnv<CartPole>>(id, blocks);
  if (id == "Acrobot-v1") return std::make_unique<VectorEnv<Acrobot>>(id, blocks);
  if (id == "MountainCar-v0") return std::make_unique<VectorEnv<MountainCar>>(id, blocks);
  if (id == "MountainCarContinuous-v0") {
    return std::make_unique<VectorEnv<MountainCarContinuous>>(id, blocks);
  }
  if (id == "Pendulum-v1") return std::make_unique<VectorEnv<Pendulum>>(id, blocks);
  throw std::invalid_argument("no built-in environment is named " + id);
}

}  // namespace pgcore
