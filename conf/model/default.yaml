# Use the built-in model that suits the scenario. This file changes no default.
