"""Gets documents back from a target, with nothing but the target and `agent.toml`."""
