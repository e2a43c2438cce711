"""Random nets, and a comparison of their values and gradients with those of real Caffe."""
