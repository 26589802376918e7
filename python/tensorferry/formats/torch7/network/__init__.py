"""Torch7's networks.

`graph` is the file as Lua saw it, and `tree` names its parts. `modules` finds the networks in it, `state`
turns them into state dicts, and `description` keeps the rest, from which `restoring` makes the graph again.
"""
