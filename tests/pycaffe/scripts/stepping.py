import caffe
from caffe import layers as L
from caffe import params as P
from caffe.proto import caffe_pb2
from common import randomise, show, write

n = caffe.NetSpec()
n.data, n.label = L.Python(module="numpy_layers", layer="Samples", param_str="3", ntop=2)
n.conv = L.Convolution(n.data, num_output=3, kernel_size=3, param=[{"lr_mult": 1}, {"lr_mult": 0}])
n.norm = L.BatchNorm(n.conv, in_place=True)
n.pool = L.Pooling(n.norm, pool=P.Pooling.AVE, kernel_size=2, stride=2)
n.gain = L.Python(n.pool, module="numpy_layers", layer="Gain")
n.score = L.InnerProduct(L.Eltwise(n.gain, L.TanH(n.pool)), num_output=2)
n.loss = L.SoftmaxWithLoss(n.score, n.label)
print(n.to_proto())

settings = caffe_pb2.SolverParameter(base_lr=0.1, momentum=0.9, weight_decay=0.01, iter_size=2, max_iter=9)
settings.net, settings.snapshot_prefix = write("train.prototxt", n.to_proto()), "run"
settings.lr_policy, settings.gamma, settings.stepsize = "step", 0.5, 3
settings.test_iter.append(2)
settings.test_interval = 4

for kind in caffe.SGDSolver, caffe.AdamSolver:
    solver = kind(write("solver.prototxt", settings))
    randomise(solver.net)
    weights = solver.net.params["score"][0].data
    for _ in range(5):
        solver.step(1)
        show("loss at " + str(solver.iter), solver.net.blobs["loss"].data)
    show("held weights", weights)
    show("update", solver.net.params["conv"][0].diff)
    show("frozen", solver.net.params["conv"][1].diff)
    show("last batch", solver.net.blobs["score"].data)
    show("its diff", solver.net.blobs["pool"].diff)
    show("test", solver.test_nets[0].forward()["loss"])
    solver.snapshot()
    weights[...] = 0
    solver.step(1)
    show("after an edit", weights)
    solver.restore("run_iter_5.solverstate")
    solver.solve()
    for name, blobs in solver.net.params.items():
        show(name + " at " + str(solver.iter), blobs[0].data)
