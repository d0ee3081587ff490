"""MuJoCo in the core, through the `mujoco` package that the user has."""
