"""Trains a net from a solver's definition.

`rates` and `rules` hold the learning rate policies and the update rules, which `update` combines; `optimizers` adapts
Optax's in their place. `step` compiles either with a net for some `devices`, and `Solver` offers that step as pure
functions. `train` sets up a `loop`, which adds data (`feeds`), tests (`testing`), `snapshots`, `signals`,
`callbacks` and the log (`report`). `scoring` scores a trained model on a whole data set.
"""
