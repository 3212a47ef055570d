"""The built-in configs. Each module's `get_config()` is one; a config file of your own can start from any."""
