"""From a definition to pure functions. It knows no layer's mathematics.

`binding` builds the graph. For each request a `plan` picks the steps, `rewrites` merge them, and a `program` runs them,
each through `evaluate`. `Net` and `Model` are the two faces of all this.
"""
