"""Plain MuJoCo: any robot model, driven by a policy through the controller that a manifest describes."""
