"""One module per command, each with `add_arguments(parser)` and `run(args, reporter)`.

A module's docstring is its help text. It imports the engine inside `run`, which keeps `--help` instant.
"""
