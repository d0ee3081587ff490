// Gymnasium's eleven v5 tasks. The names of settings and of `info`'s numbers are Gymnasium's.
#include <map>

#include "envs/mujoco/stock_task.h"

namespace pgcore::mujoco {
namespace {

constexpr Range kUpToTen{-10, 10};

double squares(const Values& values, Range range = {}) {
  double sum = 0;
  for (const double x : values) sum += range.clip(x) * range.clip(x);
  return sum;
}

double distance(const Values& a, const Values& b) {
  return std::hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]);
}

// The tasks that leave where they are out of the observation, and pay for moving.
class Locomotion : public StockTask {
 protected:
  Locomotion(const Setup& setup, size_t dimensions, bool normal_noise, Names of_place,
             Names of_step)
      : StockTask(
            setup,
            {setup.number("reset_noise_scale"), setup.number("reset_noise_scale"), normal_noise},
            std::move(of_place), std::move(of_step)),
        ctrl_weight(setup.number("ctrl_cost_weight")),
        hidden_(setup.flag("exclude_current_positions_from_observation") ? dimensions : 0) {}

  void observe(const Simulator& sim, ObsWriter& obs) const override {
    observe_joints(sim, obs, {});
  }
  void observe_joints(const Simulator& sim, ObsWriter& obs, Range speeds) const {
    obs.put(qpos(sim).from(hidden_));
    obs.put(qvel(sim), speeds);
  }
  [[nodiscard]] Point centre(const Simulator& sim) const override {
    return {qpos(sim)[0], qpos(sim)[1]};
  }

  static Names on_a_plane() { return {"x_position", "y_position", "distance_from_origin"}; }
  void locate_on_a_plane(const Simulator& sim, InfoWriter& info) const {
    const Values at = qpos(sim);
    info.put(at[0], at[1], std::hypot(at[0], at[1]));
  }

  const double ctrl_weight;

 private:
  size_t hidden_;
};

struct Health {
  explicit Health(const Setup& setup)
      : reward(setup.number("healthy_reward")),
        ends(setup.flag("terminate_when_unhealthy")),
        heights(setup.range("healthy_z_range")) {}

  double reward;
  bool ends;
  Range heights;
};

class HalfCheetah final : public Locomotion {
 public:
  explicit HalfCheetah(const Setup& setup)
      : Locomotion(setup, 1, true, {"x_position"}, {"x_velocity", "reward_forward", "reward_ctrl"}),
        forward_weight_(setup.number("forward_reward_weight")) {}

 protected:
  void locate(const Simulator& sim, InfoWriter& info) const override { info.put(qpos(sim)[0]); }
  Outcome judge(const Simulator& /*sim*/, Motion motion, InfoWriter& info) const override {
    const double forward = forward_weight_ * motion.x_velocity;
    const double control = -ctrl_weight * motion.effort;
    info.put(motion.x_velocity, forward, control);
    return {forward + control};
  }

 private:
  double forward_weight_;
};

class Swimmer final : public Locomotion {
 public:
  explicit Swimmer(const Setup& setup)
      : Locomotion(setup, 2, false, on_a_plane(),
                   {"x_velocity", "y_velocity", "reward_forward", "reward_ctrl"}),
        forward_weight_(setup.number("forward_reward_weight")) {}

 protected:
  void locate(const Simulator& sim, InfoWriter& info) const override {
    locate_on_a_plane(sim, info);
  }
  Outcome judge(const Simulator& /*sim*/, Motion motion, InfoWriter& info) const override {
    const double forward = forward_weight_ * motion.x_velocity;
    const double control = -ctrl_weight * motion.effort;
    info.put(motion.x_velocity, motion.y_velocity, forward, control);
    return {forward + control};
  }

 private:
  double forward_weight_;
};

class Walker : public Locomotion {
 public:
  explicit Walker(const Setup& setup, Range states = {})
      : Locomotion(setup, 1, false, {"x_position", "z_distance_from_origin"},
                   {"x_velocity", "reward_forward", "reward_ctrl", "reward_survive"}),
        forward_weight_(setup.number("forward_reward_weight")),
        health_(setup),
        angles_(setup.range("healthy_angle_range")),
        states_(states) {}

 protected:
  void observe(const Simulator& sim, ObsWriter& obs) const override {
    observe_joints(sim, obs, kUpToTen);
  }
  void locate(const Simulator& sim, InfoWriter& info) const override {
    info.put(qpos(sim)[0], qpos(sim)[1] - sim.world.first_row[sim.world.positions.offset + 1]);
  }
  Outcome judge(const Simulator& sim, Motion motion, InfoWriter& info) const override {
    const auto inside = [&](double x) { return states_.surrounds(x); };
    const bool healthy =
        health_.heights.surrounds(qpos(sim)[1]) && angles_.surrounds(qpos(sim)[2]) &&
        std::ranges::all_of(qpos(sim).from(2), inside) && std::ranges::all_of(qvel(sim), inside);
    const double forward = forward_weight_ * motion.x_velocity;
    const double control = -ctrl_weight * motion.effort;
    const double survive = healthy ? health_.reward : 0;
    info.put(motion.x_velocity, forward, control, survive);
    return {forward + survive + control, !healthy && health_.ends};
  }

 private:
  double forward_weight_;
  Health health_;
  Range angles_;
  Range states_;
};

class Hopper final : public Walker {
 public:
  explicit Hopper(const Setup& setup) : Walker(setup, setup.range("healthy_state_range")) {}
};

// The tasks that feel the ground.
class Legged : public Locomotion {
 protected:
  Legged(const Setup& setup, bool normal_noise, Names of_place, Names of_step)
      : Locomotion(setup, 2, normal_noise, std::move(of_place), std::move(of_step)),
        forces(setup.field("cfrc_ext")),
        shows_forces_(setup.flag("include_cfrc_ext_in_observation")) {}

  // Gymnasium computes them only in a step, so an episode's first are zeros.
  void observe_forces(const Simulator& sim, ObsWriter& obs, Range range) const {
    const double rest = range.clip(0);
    if (shows_forces_) obs.put(forces(sim).from(6), has_stepped(sim) ? range : Range{rest, rest});
  }
  static Names walking() {
    return {"x_velocity",  "y_velocity",     "reward_forward",
            "reward_ctrl", "reward_contact", "reward_survive"};
  }

  const Field forces;

 private:
  bool shows_forces_;
};

class Ant final : public Legged {
 public:
  explicit Ant(const Setup& setup)
      : Legged(setup, true, on_a_plane(), walking()),
        bodies_(setup.field("xpos")),
        main_body_(static_cast<size_t>(setup.number("main_body"))),
        forward_weight_(setup.number("forward_reward_weight")),
        contact_weight_(setup.number("contact_cost_weight")),
        force_range_(setup.range("contact_force_range")),
        health_(setup) {}

 protected:
  void observe(const Simulator& sim, ObsWriter& obs) const override {
    observe_joints(sim, obs, {});
    observe_forces(sim, obs, force_range_);
  }
  void locate(const Simulator& sim, InfoWriter& info) const override {
    locate_on_a_plane(sim, info);
  }
  [[nodiscard]] Point centre(const Simulator& sim) const override {
    return {bodies_(sim)[3 * main_body_], bodies_(sim)[3 * main_body_ + 1]};
  }
  Outcome judge(const Simulator& sim, Motion motion, InfoWriter& info) const override {
    const double height = qpos(sim)[2];
    const bool healthy = health_.heights.low <= height && height <= health_.heights.high;
    const double forward = forward_weight_ * motion.x_velocity;
    const double control = -ctrl_weight * motion.effort;
    const double contact = -contact_weight_ * squares(forces(sim), force_range_);
    const double survive = healthy ? health_.reward : 0;
    info.put(motion.x_velocity, motion.y_velocity, forward, control, contact, survive);
    return {forward + survive + control + contact, !healthy && health_.ends};
  }

 private:
  Field bodies_;
  size_t main_body_;
  double forward_weight_;
  double contact_weight_;
  Range force_range_;
  Health health_;
};

class HumanoidBody : public Legged {
 protected:
  HumanoidBody(const Setup& setup, const std::string& cost, Names of_place, Names of_step)
      : Legged(setup, false, std::move(of_place), std::move(of_step)),
        impact_weight_(setup.number(cost + "_cost_weight")),
        impact_range_(setup.range(cost + "_cost_range")) {
    // Each without the world's body, or without the free joint.
    for (const auto& [name, first] :
         {std::pair<std::string, size_t>{"cinert", 10}, {"cvel", 6}, {"qfrc_actuator", 6}}) {
      if (setup.flag("include_" + name + "_in_observation")) {
        shown_.emplace_back(setup.field(name), first);
      }
    }
  }

  void observe(const Simulator& sim, ObsWriter& obs) const override {
    observe_joints(sim, obs, {});
    for (const auto& [field, first] : shown_) obs.put(field(sim).from(first));
    observe_forces(sim, obs, {});
  }
  [[nodiscard]] double impact(const Simulator& sim) const {
    return -impact_range_.clip(impact_weight_ * squares(forces(sim)));
  }

 private:
  double impact_weight_;
  Range impact_range_;
  std::vector<std::pair<Field, size_t>> shown_;
};

class Humanoid final : public HumanoidBody {
 public:
  explicit Humanoid(const Setup& setup)
      : HumanoidBody(setup, "contact", on_a_plane(), walking()),
        centres_(setup.field("xipos")),
        masses_(setup.numbers("body_mass", centres_.size / 3)),
        forward_weight_(setup.number("forward_reward_weight")),
        health_(setup) {}

 protected:
  void locate(const Simulator& sim, InfoWriter& info) const override {
    locate_on_a_plane(sim, info);
  }
  [[nodiscard]] Point centre(const Simulator& sim) const override {
    Point sum{};
    for (size_t body = 0; body < masses_.size(); ++body) {
      for (size_t axis = 0; axis < 2; ++axis) {
        sum[axis] += masses_[body] * centres_(sim)[3 * body + axis];
      }
    }
    const double mass = std::accumulate(masses_.begin(), masses_.end(), 0.0);
    return {sum[0] / mass, sum[1] / mass};
  }
  Outcome judge(const Simulator& sim, Motion motion, InfoWriter& info) const override {
    const bool healthy = health_.heights.surrounds(qpos(sim)[2]);
    const double forward = forward_weight_ * motion.x_velocity;
    const double control = -ctrl_weight * motion.effort;
    const double contact = impact(sim);
    const double survive = healthy ? health_.reward : 0;
    info.put(motion.x_velocity, motion.y_velocity, forward, control, contact, survive);
    return {forward + survive + control + contact, !healthy && health_.ends};
  }

 private:
  Field centres_;
  std::vector<double> masses_;
  double forward_weight_;
  Health health_;
};

class HumanoidStandup final : public HumanoidBody {
 public:
  explicit HumanoidStandup(const Setup& setup)
      : HumanoidBody(setup, "impact", {"x_position", "y_position", "z_distance_from_origin"},
                     {"reward_linup", "reward_quadctrl", "reward_impact"}) {}

 protected:
  void locate(const Simulator& sim, InfoWriter& info) const override {
    const Values at = qpos(sim);
    info.put(at[0], at[1], at[2] - sim.world.first_row[sim.world.positions.offset + 2]);
  }
  Outcome judge(const Simulator& sim, Motion motion, InfoWriter& info) const override {
    const double up = qpos(sim)[2] / sim.world.timestep;
    const double control = -ctrl_weight * motion.effort;
    const double contact = impact(sim);
    info.put(up, control, contact);
    return {up + control + contact + 1};
  }
};

class InvertedPendulum final : public StockTask {
 public:
  explicit InvertedPendulum(const Setup& setup)
      : StockTask(setup, {setup.number("reset_noise_scale"), setup.number("reset_noise_scale")}, {},
                  {"reward_survive"}) {}

 protected:
  void observe(const Simulator& sim, ObsWriter& obs) const override {
    obs.put(qpos(sim));
    obs.put(qvel(sim));
  }
  Outcome judge(const Simulator& sim, Motion /*motion*/, InfoWriter& info) const override {
    const bool fell = std::abs(qpos(sim)[1]) > 0.2;
    const double survive = fell ? 0 : 1;
    info.put(survive);
    return {survive, fell};
  }
};

class InvertedDoublePendulum final : public StockTask {
 public:
  explicit InvertedDoublePendulum(const Setup& setup)
      : StockTask(setup,
                  {setup.number("reset_noise_scale"), setup.number("reset_noise_scale"), true}, {},
                  {"reward_survive", "distance_penalty", "velocity_penalty"}),
        sites_(setup.field("site_xpos")),
        constraints_(setup.field("qfrc_constraint")),
        healthy_reward_(setup.number("healthy_reward")) {}

 protected:
  void observe(const Simulator& sim, ObsWriter& obs) const override {
    obs.put(qpos(sim)[0]);
    for (const double angle : qpos(sim).from(1)) obs.put(std::sin(angle));
    for (const double angle : qpos(sim).from(1)) obs.put(std::cos(angle));
    obs.put(qvel(sim), kUpToTen);
    obs.put(constraints_(sim).from(0, 1), kUpToTen);
  }
  Outcome judge(const Simulator& sim, Motion /*motion*/, InfoWriter& info) const override {
    const Values tip = sites_(sim);
    const Values spin = qvel(sim);
    const bool fell = tip[2] <= 1;
    const double survive = fell ? 0 : healthy_reward_;
    const double away = -0.01 * tip[0] * tip[0] - (tip[2] - 2) * (tip[2] - 2);
    const double haste = -1e-3 * spin[1] * spin[1] - 5e-3 * spin[2] * spin[2];
    info.put(survive, away, haste);
    return {survive + away + haste, fell};
  }

 private:
  Field sites_;
  Field constraints_;
  double healthy_reward_;
};

// The tasks that bring one body to another.
class Arm : public StockTask {
 protected:
  Arm(const Setup& setup, double position_noise, Names of_step)
      : StockTask(setup, {position_noise, 0.005}, {}, std::move(of_step)),
        distance_weight(setup.number("reward_dist_weight")),
        ctrl_weight(setup.number("reward_control_weight")),
        bodies_(setup.field("xpos")) {}

  [[nodiscard]] Values body(const Simulator& sim, size_t id) const {
    return bodies_(sim).from(3 * id, 3);
  }
  // Draws the first two of the last `joints` from a box until their distance from 0 is in `radii`.
  void place(const Simulator& sim, Random& random, size_t joints, Range x, Range y,
             Range radii) const {
    const Values at = qpos(sim).last(joints);
    std::ranges::fill(at, 0);
    std::ranges::fill(qvel(sim).last(joints), 0);
    for (bool fits = false; !fits; fits = radii.surrounds(std::hypot(at[0], at[1]))) {
      at[0] = uniform(random, x.low, x.high);
      at[1] = uniform(random, y.low, y.high);
    }
  }

  const double distance_weight;
  const double ctrl_weight;

 private:
  Field bodies_;
};

class Reacher final : public Arm {
 public:
  explicit Reacher(const Setup& setup)
      : Arm(setup, 0.1, {"reward_dist", "reward_ctrl"}),
        fingertip_(setup.body("fingertip")),
        target_(setup.body("target")) {}

 protected:
  void randomize(const Simulator& sim, Random& random) const override {
    Arm::randomize(sim, random);
    place(sim, random, 2, {-0.2, 0.2}, {-0.2, 0.2}, {.high = 0.2});
  }
  void observe(const Simulator& sim, ObsWriter& obs) const override {
    const Values at = qpos(sim);
    obs.put(std::cos(at[0]), std::cos(at[1]), std::sin(at[0]), std::sin(at[1]));
    obs.put(at.from(2));
    obs.put(qvel(sim).from(0, 2));
    for (size_t axis = 0; axis < 2; ++axis) {
      obs.put(body(sim, fingertip_)[axis] - body(sim, target_)[axis]);
    }
  }
  Outcome judge(const Simulator& sim, Motion motion, InfoWriter& info) const override {
    const double away = -distance_weight * distance(body(sim, fingertip_), body(sim, target_));
    const double control = -ctrl_weight * motion.effort;
    info.put(away, control);
    return {away + control};
  }

 private:
  size_t fingertip_;
  size_t target_;
};

class Pusher final : public Arm {
 public:
  explicit Pusher(const Setup& setup)
      : Arm(setup, 0, {"reward_dist", "reward_ctrl", "reward_near"}),
        tips_(setup.body("tips_arm")),
        object_(setup.body("object")),
        goal_(setup.body("goal")),
        near_weight_(setup.number("reward_near_weight")) {}

 protected:
  void randomize(const Simulator& sim, Random& random) const override {
    Arm::randomize(sim, random);
    place(sim, random, 4, {-0.3, 0}, {-0.2, 0.2}, {.low = 0.17});
  }
  void observe(const Simulator& sim, ObsWriter& obs) const override {
    obs.put(qpos(sim).from(0, 7));
    obs.put(qvel(sim).from(0, 7));
    for (const size_t id : {tips_, object_, goal_}) obs.put(body(sim, id));
  }
  Outcome judge(const Simulator& sim, Motion motion, InfoWriter& info) const override {
    const double away = -distance_weight * distance(body(sim, object_), body(sim, goal_));
    const double control = -ctrl_weight * motion.effort;
    const double near = -near_weight_ * distance(body(sim, object_), body(sim, tips_));
    info.put(away, control, near);
    return {away + control + near};
  }

 private:
  size_t tips_;
  size_t object_;
  size_t goal_;
  double near_weight_;
};

template <class Kind>
std::shared_ptr<StockTask> make(const Setup& setup) {
  return std::make_shared<Kind>(setup);
}

}  // namespace

std::shared_ptr<StockTask> make_stock_task(const std::string& id, const Setup& setup) {
  const std::map<std::string, std::shared_ptr<StockTask> (*)(const Setup&)> makers{
      {"Ant-v5", make<Ant>},
      {"HalfCheetah-v5", make<HalfCheetah>},
      {"Hopper-v5", make<Hopper>},
      {"Humanoid-v5", make<Humanoid>},
      {"HumanoidStandup-v5", make<HumanoidStandup>},
      {"InvertedDoublePendulum-v5", make<InvertedDoublePendulum>},
      {"InvertedPendulum-v5", make<InvertedPendulum>},
      {"Pusher-v5", make<Pusher>},
      {"Reacher-v5", make<Reacher>},
      {"Swimmer-v5", make<Swimmer>},
      {"Walker2d-v5", make<Walker>}};
  const auto found = makers.find(id);
  if (found == makers.end()) throw std::invalid_argument("there is no MuJoCo task " + id);
  return found->second(setup);
}

}  // namespace pgcore::mujoco
