"""The subcommands of `labkit`: each module adds its own to the parser."""
