"""Trains a net from a solver's definition.

`rates` and `rules` hold the learning rate policies and the update rules. `step` compiles them with a net for some
`devices`, and `Solver` offers that step as pure functions. `train` sets up a `loop`, which adds data (`feeds`), tests
(`evaluation`), `snapshots`, `signals` and the log (`report`). `scoring` scores a trained model on a whole data set.
"""
