"""The last layers of two detectors, at their usual sizes."""

from jcaffe.netspec import L, NetSpec


def ssd(batch, classes=21):
    n = NetSpec()
    n.image, n.features = L.Input(shape=(batch, 3, 300, 300)), L.Input(shape=(batch, 512, 19, 19))

    def predicted(width):
        return L.Flatten(L.Permute(L.Convolution(n.features, num_output=4 * width, kernel_size=1), order=[0, 2, 3, 1]))

    priors = L.PriorBox(n.features, n.image, min_size=60, max_size=105, aspect_ratio=2, flip=True)
    limits = {"nms_param": {"nms_threshold": 0.45, "top_k": 100}, "keep_top_k": 100, "confidence_threshold": 0.25}
    n.boxes = L.DetectionOutput(predicted(4), predicted(classes), priors, num_classes=classes, **limits)
    return n


def faster_rcnn(batch):
    n = NetSpec()
    n.features, n.im_info = L.Input(shape=(batch, 512, 38, 50)), L.Input(shape=(batch, 3))
    scores, offsets = (L.Convolution(n.features, num_output=9 * width, kernel_size=1) for width in (2, 4))
    n.regions = L.Proposal(scores, offsets, n.im_info)
    n.scores = L.InnerProduct(
        L.ROIPooling(n.features, n.regions, pooled_h=7, pooled_w=7, spatial_scale=1 / 16), num_output=21
    )
    return n
