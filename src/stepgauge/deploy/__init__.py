"""The bundle that hands a policy to a controller, and the checks of a controller against it. Nothing needs torch."""
