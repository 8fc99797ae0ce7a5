"""A project: a config file, a harness folder, tasks, and the code that runs and patches the harness."""

CONFIG_NAME = "curricle.toml"
