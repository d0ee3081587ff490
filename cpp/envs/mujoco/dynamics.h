// What every MuJoCo environment shares, as the Dynamics of a ScalarEnv. A Task adds the rest.
#pragma once

#include "base/thread_pool.h"
#include "envs/compiled.h"
#include "envs/mujoco/simulator.h"
#include "envs/mujoco/timers.h"

namespace pgcore::mujoco {

// The simulator is attached to the lane's row. Many threads call a task at once.
class Task {
 public:
  Task() = default;
  virtual ~Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  virtual void reset(Simulator& sim, Lane& lane) const = 0;
  virtual std::int32_t step(Simulator& sim, Lane& lane, const float* action,
                            float& reward) const = 0;
  virtual void report(Simulator& sim, Lane& lane, std::span<double> numbers) const = 0;
  // Brings the observation up to date with an assigned state, if the task can.
  virtual void refresh(Simulator& /*sim*/, Lane& /*lane*/) const {}
};

class Dynamics {
 public:
  static constexpr bool kTrusted = false;

  Dynamics(const EnvTraits& traits, size_t num_envs, const FindSymbol& symbols, World world,
           std::shared_ptr<const Task> task)
      : shared_(std::make_unique<Shared>(Library(symbols), std::move(world))),
        task_(std::move(task)),
        name_(traits.name),
        num_envs_(num_envs),
        obs_width_(traits.spaces.obs_width(traits.masked)),
        reported_(traits.reported) {
    shared_->world.validate();
    require(task_ && reported_ > 0, "a MuJoCo environment has a task, and reports its blow-ups");
    for (const std::string& function : shared_->world.afterwards) {
      find(symbols, function, shared_->extras.emplace_back());
    }
  }

  [[nodiscard]] size_t state_size() const { return shared_->world.first_row.size(); }

  void enter() const { Timers::pause(shared_->library.clock); }
  void leave() const { Timers::resume(shared_->library.clock); }

  void reset(Lane& lane) const {
    std::ranges::copy(shared_->world.first_row, lane.state);
    run(lane, [&](Scratch& own) {
      task_->reset(own.sim, lane);
      own.sim.settle();
    });
  }

  // A step that blows up is undone, and truncates the episode with no reward. A termination would
  // teach the policy to seek it wherever rewards are negative.
  std::int32_t step(Lane& lane, const float* action, float& reward) const {
    std::int32_t flags = kTruncated;
    run(lane, [&](Scratch& own) {
      own.row.assign(lane.state, lane.state + state_size());
      own.obs.assign(lane.obs, lane.obs + obs_width_);
      try {
        flags = task_->step(own.sim, lane, action, reward);
      } catch (const BlowUp&) {
        std::ranges::copy(own.row, lane.state);
        std::ranges::copy(own.obs, lane.obs);
        own.sim[shared_->world.watch][0] = 1;
        reward = 0;
      }
    });
    return flags;
  }

  // The last number says whether the episode blew up.
  void report(Lane& lane, double* numbers) const {
    run(lane, [&](Scratch& own) {
      task_->report(own.sim, lane, {numbers, reported_ - 1});
      numbers[reported_ - 1] = own.sim[shared_->world.watch][0];
    });
  }

  void assigned(Lane& lane) const {
    run(lane, [&](Scratch& own) {
      own.sim.forward();
      task_->refresh(own.sim, lane);
    });
  }

 private:
  struct Scratch {
    Simulator sim;
    std::vector<double> row = {};
    std::vector<float> obs = {};
  };

  struct Shared {
    Shared(Library functions, World simulated) : library(functions), world(std::move(simulated)) {}
    Library library;
    World world;
    std::vector<Simulator::Extra*> extras;
    // Each is made by its worker, when first needed.
    std::vector<std::unique_ptr<Scratch>> scratch{ThreadPool::kMaxThreads};
  };

  template <class Work>
  void run(Lane& lane, Work work) const {
    const auto failure = [&](const std::string& why) {
      return EnvFailure(name_ + " (environment " + std::to_string(lane.index) + "): " + why);
    };
    try {
      std::unique_ptr<Scratch>& own = shared_->scratch[lane.worker];
      if (!own) {
        own = std::make_unique<Scratch>(
            Scratch{Simulator(shared_->library, shared_->world, shared_->extras, num_envs_)});
      }
      own->sim.attach(lane.index, lane.state);
      work(*own);
    } catch (const MujocoError& error) {
      throw failure(std::string("MuJoCo failed: ") + error.what());
    } catch (const BlowUp&) {
      throw failure("the state that an episode starts from has NaN or huge values, or blows up");
    }
  }

  std::unique_ptr<Shared> shared_;
  std::shared_ptr<const Task> task_;
  std::string name_;
  size_t num_envs_;
  size_t obs_width_;
  size_t reported_;
};

}  // namespace pgcore::mujoco
