"""The built-in simulator: small MuJoCo tasks that step on the CPU, on `mujoco.batch`."""
