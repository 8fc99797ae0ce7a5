"""One module per command or group, each with `register(app)`. Heavy imports go inside the commands."""
