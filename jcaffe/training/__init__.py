"""From a solver's definition to a trained net.

`rates` and `rules` are the mathematics, `step` compiles them with a net for some `devices`, and `Solver` is the pure
face of that. `train` sets up a `loop`, which adds `feeds`, `testing`, `snapshots`, `signals` and a `report`.
"""
