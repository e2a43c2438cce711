"""Reads rendered figures back, and lists names that need escaping."""

import io
from xml.etree import ElementTree

import numpy as np
from PIL import Image

import jcaffe
from tests.nets import inputs

AWKWARD = (
    "<script>alert(1)</script>",
    '"] x -> y ["',
    r"back\slash \N \G \l\\",
    "a:port:n",
    "&amp; &#60; & ]]>",
    r"$\frac{1}$ \$",
    "_hidden",
    "größe",
)


def named(*names):
    """A chain of layers whose names, and whose tops' names, are these."""
    net = jcaffe.parse_net(inputs(x=(2,)))
    net.name = names[0]
    for place, name in enumerate(names):
        net.layer.add(name=name, type="TanH", bottom=net.layer[-1].top, top=[f"{name}{place}"])
    return jcaffe.compile(net)


def words_in(image):
    texts = ElementTree.fromstring(image.render("svg")).findall(".//{*}text")
    return ["".join(text.itertext()).replace("\xa0", " ").strip() for text in texts]


def pixels_of(chart):
    return np.asarray(Image.open(io.BytesIO(chart.render("png"))).convert("RGB"))
