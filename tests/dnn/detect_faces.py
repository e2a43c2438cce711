"""A face-detection script as people write it for OpenCV 4: `detect_faces.py PROTOTXT CAFFEMODEL IMAGE`."""

import sys

import cv2

net = cv2.dnn.readNetFromCaffe(sys.argv[1], sys.argv[2])
net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
net.setPreferableTarget(cv2.dnn.DNN_TARGET_CPU)
print(len(net.getLayerNames()), "layers, ending in", net.getUnconnectedOutLayersNames())

image = cv2.imread(sys.argv[3])
height, width = image.shape[:2]
net.setInput(cv2.dnn.blobFromImage(image, 1.0, (320, 240), (104, 117, 123)))
detections = net.forward()
print(detections.shape, detections.dtype)

for _, label, score, *box in detections[0, 0]:
    if score > 0.2:
        corners = [int(side * size) for side, size in zip(box, (width, height) * 2, strict=True)]
        print(f"class {label:.0f}, score {score:.3f}, at {corners}")
