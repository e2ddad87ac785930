"""Running a network: devices, features and their cache, and the predictor."""
