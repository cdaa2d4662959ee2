"""The `gw` command. Each subcommand is a module with a `USAGE` and a `main(arguments)`.

`main` and `options` serve them all. What several share is in `common`, and in `output`.
"""
