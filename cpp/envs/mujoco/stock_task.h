// What Gymnasium's MuJoCo tasks have in common. Each adds its observation, reward and ending.
#pragma once

#include "envs/mujoco/dynamics.h"

namespace pgcore::mujoco {

// A row of numbers with checked indices, because `xml_file` may hold any model.
class Values {
 public:
  explicit Values(std::span<double> values) : values_(values) {}

  double& operator[](size_t i) const { return *from(i, 1).begin(); }
  [[nodiscard]] Values from(size_t first) const { return from(first, size() - first); }
  [[nodiscard]] Values from(size_t first, size_t count) const {
    require(first <= size() && count <= size() - first, "the model lacks a part of this task");
    return Values(values_.subspan(first, count));
  }
  [[nodiscard]] Values last(size_t count) const { return from(size() - count); }
  [[nodiscard]] size_t size() const { return values_.size(); }
  [[nodiscard]] double* begin() const { return values_.data(); }
  [[nodiscard]] double* end() const { return begin() + size(); }

 private:
  std::span<double> values_;
};

struct Range {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  [[nodiscard]] double clip(double x) const { return std::min(std::max(x, low), high); }
  [[nodiscard]] bool surrounds(double x) const { return low < x && x < high; }
};

// Fills an observation, or the numbers of `info`, from the front.
template <class T>
class Writer {
 public:
  explicit Writer(std::span<T> room) : room_(room) {}

  void put(const Values& values, Range range = {}) {
    require(values.size() <= room_.size(), "the model has more parts than this task");
    std::ranges::transform(values, room_.begin(),
                           [=](double x) { return static_cast<T>(range.clip(x)); });
    room_ = room_.subspan(values.size());
  }
  template <std::same_as<double>... Numbers>
  void put(Numbers... numbers) {
    std::array values{numbers...};
    put(Values(values));
  }

 private:
  std::span<T> room_;
};
using ObsWriter = Writer<float>;
using InfoWriter = Writer<double>;

// A field of the simulation, which the task has asked for by name.
struct Field {
  size_t index = 0;
  size_t size = 0;

  Values operator()(const Simulator& sim) const {
    return Values({sim.row + sim.world.offsets[index], size});
  }
};

// What a task is made from. Python answers, and so learns which arguments the task follows.
struct Setup {
  std::function<std::pair<size_t, size_t>(const std::string&)> find_field;
  std::function<std::vector<double>(const std::string&)> find_numbers;
  std::function<size_t(const std::string&)> body;

  [[nodiscard]] Field field(const std::string& name) const {
    const auto [index, size] = find_field(name);
    return {index, size};
  }
  [[nodiscard]] double number(const std::string& name) const { return numbers(name, 1)[0]; }
  [[nodiscard]] bool flag(const std::string& name) const { return number(name) != 0; }
  [[nodiscard]] Range range(const std::string& name) const {
    const std::vector<double> ends = numbers(name, 2);
    return {ends[0], ends[1]};
  }
  [[nodiscard]] std::vector<double> numbers(const std::string& name, size_t count) const {
    std::vector<double> values = find_numbers(name);
    if (values.size() != count) throw std::invalid_argument(name + " has the wrong size");
    return values;
  }
};

class StockTask : public Task {
 public:
  using Names = std::vector<std::string>;

  void reset(Simulator& sim, Lane& lane) const final {
    randomize(sim, lane.random);
    sim.forward();
    refresh(sim, lane);
  }

  std::int32_t step(Simulator& sim, Lane& lane, const float* action, float& reward) const final {
    double effort = 0;
    for (double& control : ctrl_(sim)) {
      control = *action++;
      effort += control * control;
    }
    const Point before = centre(sim);
    sim.step(frame_skip_);
    const Point after = centre(sim);
    const Motion motion{(after[0] - before[0]) / dt_, (after[1] - before[1]) / dt_, effort};
    refresh(sim, lane);
    InfoWriter info(sim[sim.world.own]);
    const Outcome outcome = judge(sim, motion, info);
    reward = static_cast<float>(outcome.reward);
    return outcome.terminated ? kTerminated : 0;
  }

  void refresh(Simulator& sim, Lane& lane) const final {
    ObsWriter obs({lane.obs, obs_size_});
    observe(sim, obs);
  }

  void report(Simulator& sim, Lane& /*lane*/, std::span<double> numbers) const final {
    InfoWriter info(numbers);
    locate(sim, info);
    if (has_stepped(sim)) info.put(Values(sim[sim.world.own]));
  }

  const Names places;  // the numbers in `info` that locate() writes
  const Names terms;   // and those of judge()

 protected:
  using Point = std::array<double, 2>;
  struct Motion {
    double x_velocity;
    double y_velocity;
    double effort;  // the sum of the squared controls
  };
  struct Outcome {
    double reward;
    bool terminated = false;
  };
  // How far a reset moves each position and velocity.
  struct Noise {
    double positions;
    double velocities;
    bool normal_velocities = false;
  };

  StockTask(const Setup& setup, Noise noise, Names of_place, Names of_step)
      : places(std::move(of_place)),
        terms(std::move(of_step)),
        qpos(setup.field("qpos")),
        qvel(setup.field("qvel")),
        time_(setup.field("time")),
        ctrl_(setup.field("ctrl")),
        noise_(noise),
        frame_skip_(static_cast<int>(setup.number("frame_skip"))),
        dt_(frame_skip_ * setup.number("timestep")),
        obs_size_(static_cast<size_t>(setup.number("obs_size"))) {}

  virtual void observe(const Simulator& sim, ObsWriter& obs) const = 0;
  virtual Outcome judge(const Simulator& sim, Motion motion, InfoWriter& info) const = 0;
  virtual void locate(const Simulator& /*sim*/, InfoWriter& /*info*/) const {}
  // The point whose velocity counts.
  [[nodiscard]] virtual Point centre(const Simulator& /*sim*/) const { return {}; }
  virtual void randomize(const Simulator& sim, Random& random) const {
    for (double& x : qpos(sim)) x += uniform(random, -noise_.positions, noise_.positions);
    for (double& v : qvel(sim)) {
      v +=
          noise_.velocities * (noise_.normal_velocities ? random.normal() : uniform(random, -1, 1));
    }
  }

  [[nodiscard]] bool has_stepped(const Simulator& sim) const { return time_(sim)[0] != 0; }
  static double uniform(Random& random, double low, double high) {
    return low + (high - low) * random.uniform();
  }

  const Field qpos;
  const Field qvel;

 private:
  Field time_;
  Field ctrl_;
  Noise noise_;
  int frame_skip_;
  double dt_;
  size_t obs_size_;
};

std::shared_ptr<StockTask> make_stock_task(const std::string& id, const Setup& setup);

}  // namespace pgcore::mujoco
