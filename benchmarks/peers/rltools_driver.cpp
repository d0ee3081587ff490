// RLtools' PPO on its native Pendulum. Usage: driver SEED ITERATIONS. Prints the training seconds
// and the final policy's mean return. RLtools takes its settings at compile time, so they arrive
// as WORKLOAD_* macros.

// clang-format off: RLtools finds overloads by include order.
#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>  // without it the layers skip BLAS: nine times slower
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/operations_generic.h>
// clang-format on

#include <chrono>
#include <cstdio>
#include <string>

namespace {

namespace rlt = rl_tools;
namespace ppo = rlt::rl::algorithms::ppo;
namespace envs = rlt::rl::environments;

using Device = rlt::devices::DEVICE_FACTORY<>;
using Index = Device::index_t;
using Rng = Device::SPEC::RANDOM::ENGINE<>;
using Types = rlt::numeric_types::Policy<float>;
using Env = envs::Pendulum<envs::pendulum::Specification<float, Index>>;

struct Settings : ppo::loop::core::DefaultParameters<Types, Index, Env> {
  static constexpr Index N_ENVIRONMENTS = WORKLOAD_NUM_ENVS;
  static constexpr Index ON_POLICY_RUNNER_STEPS_PER_ENV = WORKLOAD_NUM_STEPS;
  static constexpr Index BATCH_SIZE = WORKLOAD_MINIBATCH_SIZE;
  static constexpr Index EPISODE_STEP_LIMIT = Env::EPISODE_STEP_LIMIT;
  static constexpr Index ACTOR_HIDDEN_DIM = WORKLOAD_WIDTH;
  static constexpr Index ACTOR_NUM_LAYERS = WORKLOAD_DEPTH + 1;
  static constexpr auto ACTOR_ACTIVATION_FUNCTION =
      rlt::nn::activation_functions::WORKLOAD_ACTIVATION;
  static constexpr Index CRITIC_HIDDEN_DIM = ACTOR_HIDDEN_DIM;
  static constexpr Index CRITIC_NUM_LAYERS = ACTOR_NUM_LAYERS;
  static constexpr auto CRITIC_ACTIVATION_FUNCTION = ACTOR_ACTIVATION_FUNCTION;

  struct OPTIMIZER_PARAMETERS : rlt::nn::optimizers::adam::DEFAULT_PARAMETERS_TENSORFLOW<Types> {
    static constexpr float ALPHA = WORKLOAD_LR;
  };
  struct PPO_PARAMETERS : ppo::DefaultParameters<Types, Index, BATCH_SIZE> {
    static constexpr Index N_EPOCHS = WORKLOAD_EPOCHS;
    static constexpr float GAMMA = WORKLOAD_GAMMA;
    static constexpr float LAMBDA = WORKLOAD_GAE_LAMBDA;
    // Costs nothing, and reaches a return near -170 where the default of 0.5 stalls near -360.
    static constexpr float INITIAL_ACTION_STD = 2;
    static constexpr float ACTION_ENTROPY_COEFFICIENT = 0;
  };
};

using Config = ppo::loop::core::Config<Types, Index, Rng, Env, Settings>;
using State = Config::State<Config>;

double mean_return(Device& device, State& state) {
  auto& batch = state.on_policy_runner_dataset;
  constexpr Index kEpisodesPerEnv =
      Settings::ON_POLICY_RUNNER_STEPS_PER_ENV / Env::EPISODE_STEP_LIMIT;
  constexpr Index kEpisodes = kEpisodesPerEnv * Settings::N_ENVIRONMENTS;
  static_assert(kEpisodes > 0, "a window must hold a whole episode");
  double total = 0;
  Index episodes = 0;
  for (; episodes < WORKLOAD_EVALUATION_EPISODES; episodes += kEpisodes) {
    // After a reset, the time-major batch starts with whole episodes, all of one length.
    rlt::init(device, state.on_policy_runner, state.envs, state.env_parameters, state.rng);
    rlt::collect(device, batch, state.on_policy_runner, state.ppo.actor, state.actor_eval_buffers,
                 state.rng);
    for (Index row = 0; row < kEpisodes * Env::EPISODE_STEP_LIMIT; ++row) {
      total += rlt::get(batch.rewards, row, 0);
    }
  }
  return total / static_cast<double>(episodes);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s SEED ITERATIONS\n", argv[0]);
    return 2;
  }
  const Index iterations = std::stoul(argv[2]);
  Device device;
  State state;
  rlt::malloc(device, state);
  rlt::init(device, state, std::stoul(argv[1]));

  const auto start = std::chrono::steady_clock::now();
  for (Index i = 0; i < iterations; ++i) {
    rlt::step(device, state);
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  std::printf("%f %f\n", elapsed.count(), mean_return(device, state));
  rlt::free(device, state);
}
