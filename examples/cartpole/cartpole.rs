//! CartPole as a shared library: `rustc -O --crate-type cdylib cartpole.rs`.

use std::ffi::c_char;
use std::ptr::null;

// The declarations of pgcore_env.h, version 1.

#[repr(C)]
pub struct Rng {
    pub uniform: unsafe extern "C" fn(*mut Rng) -> f64,
    pub normal: unsafe extern "C" fn(*mut Rng) -> f64,
    pub fail: unsafe extern "C" fn(*mut Rng, *const c_char) -> i32,
}

#[repr(C)]
pub struct Spec {
    state_size: i32,
    obs_size: i32,
    num_actions: i32,
    action_size: i32,
    params_size: i32,
    max_episode_steps: i32,
    action_low: *const f32,
    action_high: *const f32,
    params: *const f64,
    num_observations: i32,
    masked: i32,
}

unsafe impl Sync for Spec {}

const RUNNING: i32 = 0;
const TERMINATED: i32 = 1;

// The environment.

static PARAMS: [f64; 2] = [9.8, 10.0];
static SPEC: Spec = Spec {
    state_size: 4,
    obs_size: 4,
    num_actions: 2,
    action_size: 0,
    params_size: 2,
    max_episode_steps: 500,
    action_low: null(),
    action_high: null(),
    params: PARAMS.as_ptr(),
    num_observations: 0,
    masked: 0,
};

#[no_mangle]
pub extern "C" fn pgcore_env_version() -> i32 {
    1
}

#[no_mangle]
pub extern "C" fn pgcore_env_describe() -> &'static Spec {
    &SPEC
}

#[no_mangle]
pub unsafe extern "C" fn pgcore_env_reset(
    state: &mut [f64; 4],
    obs: &mut [f32; 4],
    _params: &[f64; 2],
    rng: *mut Rng,
) -> i32 {
    state.fill_with(|| -0.05 + 0.1 * ((*rng).uniform)(rng));
    *obs = state.map(|value| value as f32);
    RUNNING
}

#[no_mangle]
pub extern "C" fn pgcore_env_step(
    state: &mut [f64; 4],
    action: &f32,
    obs: &mut [f32; 4],
    reward: &mut f64,
    &[gravity, force]: &[f64; 2],
    _rng: *mut Rng,
) -> i32 {
    let [x, speed, angle, spin] = *state;
    let (sin, cos) = angle.sin_cos();
    let force = if *action == 1.0 { force } else { -force };
    let push = (force + 0.05 * spin * spin * sin) / 1.1;
    let spin_rate = (gravity * sin - cos * push) / (2.0 / 3.0 - 0.05 / 1.1 * cos * cos);
    *state = [
        x + 0.02 * speed,
        speed + 0.02 * (push - 0.05 / 1.1 * spin_rate * cos),
        angle + 0.02 * spin,
        spin + 0.02 * spin_rate,
    ];
    *obs = state.map(|value| value as f32);
    *reward = 1.0;
    if state[0].abs() > 2.4 || state[2].abs() > 12f64.to_radians() {
        TERMINATED
    } else {
        RUNNING
    }
}
