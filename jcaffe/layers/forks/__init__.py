"""Holds the layers that only Caffe's forks have. `docs/forks.md` says which fork each comes from."""
