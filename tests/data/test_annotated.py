"""Databases of boxes are made from the usual formats, and are augmented so that each box stays on its object."""

import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jcaffe
from examples import scenes
from jcaffe.cli import main
from jcaffe.data.box_sampling import sample_crop
from jcaffe.data.distortion import recolour
from jcaffe.data.interpolation import interpolate
from jcaffe.formats.database import open_database
from jcaffe.formats.schema import AnnotatedDatum, BatchSampler
from tests.nets import layer
from tests.recorded import OWN

CONFIG = Path(__file__).parents[2] / "configs/detector"
BOX = [30, 10, 60, 40]  # in an image that is 100 wide and 50 high
SAMPLER = (
    "annotated_data_param { batch_sampler { sampler { min_scale: 0.4 min_aspect_ratio: 0.5 max_aspect_ratio: 2 } } }"
)


@pytest.fixture(autouse=True)
def _image_with_one_object(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = np.zeros((50, 100, 3), np.uint8)
    pixels[10:40, 30:60] = 255
    Image.fromarray(pixels).save("a cat.png")
    Path("a cat.xml").write_text(scenes.voc_xml([("cat", BOX)]))
    Path("list.txt").write_text("a cat.png a cat.xml\n")


def convert(*flags, listed="list.txt", target="db"):
    return main(["convert_annoset", *flags, "./", listed, target])


def stored(target="db"):
    return [AnnotatedDatum.FromString(value) for _, value in open_database(target, "lmdb").scan()]


def source(transform="", more="", batch=4):
    settings = (
        f'data_param {{ source: "db" backend: LMDB batch_size: {batch} }} transform_param {{ {transform} }} {more}'
    )
    return jcaffe.compile(
        jcaffe.parse_net(layer("in", "AnnotatedData", "", settings, tops="data label")), phase="train"
    )


def first_batch(net, **position):
    with net.batches(**position) as batches:
        return next(batches)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("99 1 1 5 5", "label 99 is not in"),
        ("0 1 1 5 5", "background's label"),
        ("1 100.5 1 101 5", "within the image"),
    ],
)
def test_a_box_that_could_not_train_is_refused_when_it_is_converted(line, message, capsys):
    assert convert(target="first") == 0
    Path("one.txt").write_text(line)
    Path("list.txt").write_text("a cat.png one.txt")

    assert convert("-label_map_file", "first/labelmap.prototxt") == 1
    assert re.search(rf"one\.txt.*{message}", capsys.readouterr().err)


def test_cocos_ids_are_numbered_in_their_order():
    boxes = [{"category_id": number, "bbox": [1, 1, 5, 5]} for number in (2, 10, 1)]
    Path("one.json").write_text(json.dumps({"image": {"height": 50, "width": 100}, "annotation": boxes}))
    Path("list.txt").write_text("a cat.png one.json")

    assert convert() == 0
    assert Path("db/labels.txt").read_text().split()[1:] == ["1", "2", "10"]


def test_voc_coco_and_text_give_one_record():
    coco = {"category_id": 17, "image_id": 5, "bbox": [30, 10, 30, 30]}
    Path("one.json").write_text(json.dumps({"image": {"height": 50, "width": 100}, "annotation": [coco]}))
    Path("one.txt").write_text("1 30 10 60 40\n")
    whole = {
        "images": [{"id": 5, "file_name": "a cat.png"}],
        "annotations": [coco],
        "categories": [{"id": 17, "name": "cat"}],
    }
    Path("whole.json").write_text(json.dumps(whole))
    assert convert() == convert(listed="whole.json", target="whole") == 0
    for kind in ("json", "txt"):
        Path("list.txt").write_text(f"a cat.png one.{kind}\n")
        assert convert(target=kind) == 0

    (record,) = stored()
    box = record.annotation_group[0].annotation[0].bbox
    assert [box.xmin, box.ymin, box.xmax, box.ymax] == pytest.approx([0.3, 0.2, 0.6, 0.8])
    assert stored("whole") == stored("json") == stored("txt") == [record]
    assert Path("db/labels.txt").read_text() == Path("whole/labels.txt").read_text() == "background\ncat\n"


@pytest.mark.parametrize(
    ("xml", "words"),
    [
        (scenes.voc_xml([("cat", [30, 10, 130, 40])]), "within the image, which is 100 wide"),
        (scenes.voc_xml([("cat", [60, 10, 30, 40])]), "must run right and down"),
        (scenes.voc_xml([("cat", [30, 10, "wide", 40])]), "xmax is 'wide'"),
        (scenes.voc_xml([("Cat", BOX)]), 'Did you mean "cat"?'),
        ("<annotation><size><height>100</height><width>50</width></size></annotation>", "for an image of 100 by 50"),
        ("<annotation><object>", "not valid XML"),
    ],
)
def test_a_bad_annotation_is_refused_with_its_file(xml, words, capsys):
    Path("a cat.xml").write_text(xml)
    Path("map").write_text('item { name: "cat" label: 1 }')

    assert convert("-label_map_file", "map") == 1

    message = capsys.readouterr().err
    assert "a cat.xml" in message
    assert words in message
    assert not Path("db").exists()


@pytest.mark.parametrize(
    ("transform", "more"),
    [
        ("resize_param { height: 64 width: 64 }", SAMPLER),
        (
            "resize_param { height: 64 width: 64 interp_mode: [AREA, NEAREST, CUBIC, LANCZOS4] } "
            "expand_param { max_expand_ratio: 2 }",
            SAMPLER,
        ),
        ("resize_param { height: 80 width: 90 resize_mode: FIT_LARGE_SIZE_AND_PAD } crop_size: 64", ""),
    ],
    ids=["cropped", "expanded", "padded"],
)
def test_each_box_stays_on_its_object(transform, more):
    convert("-encoded")

    batch = first_batch(source(f"mirror: true {transform}", more, batch=40))

    rows = batch["label"][0, 0]
    assert len(np.unique(rows[:, 3])) > 10
    for number, image in enumerate(batch["data"][:, 0] > 127):
        if min(image.any(0).sum(), image.any(1).sum()) > 2:
            ((*_, x1, y1, x2, y2, _),) = rows[rows[:, 0] == number] * 64
            columns, lines = image.any(0).nonzero()[0], image.any(1).nonzero()[0]
            assert [x1, y1, x2, y2] == pytest.approx([columns[0], lines[0], columns[-1] + 1, lines[-1] + 1], abs=1.5)


def test_yolos_labels_stay_on_their_object_under_its_jitter():
    convert()
    more = "annotated_data_param { yolo_data_type: 1 yolo_data_jitter: 0.4 }"

    batch = first_batch(source("mirror: true resize_param { height: 64 width: 64 }", more, batch=20))

    assert batch["label"].shape == (20, 1, 300, 5)
    assert not batch["label"][:, 0, 1:].any()
    assert len(np.unique(batch["label"][:, 0, 0, 3])) > 10
    for image, (label, *box) in zip(batch["data"], batch["label"][:, 0, 0], strict=True):
        places = np.argwhere(image[0].T > 127)
        starts, ends = places.min(0), places.max(0) + 1
        assert label == 0
        np.testing.assert_allclose(64 * np.array(box), [*(starts + ends) / 2, *(ends - starts)], atol=1.5)


@pytest.mark.parametrize(("settings", "kept"), [("", 302), ("train_diffcult: false", 301)])
def test_yolos_labels_grow_for_a_crowded_image(settings, kept):
    xml = scenes.voc_xml([("cat", BOX)] * 302)
    Path("a cat.xml").write_text(xml.replace("</object>", "<difficult>1</difficult></object>", 1))
    convert()

    batch = first_batch(source("", f"annotated_data_param {{ yolo_data_type: 1 yolo_data_jitter: 0 {settings} }}", 1))

    np.testing.assert_allclose(batch["label"][batch["label"].any(-1)], [[0, 0.45, 0.5, 0.3, 0.6]] * kept, rtol=1e-6)


@pytest.mark.parametrize("replicas", [1, 3])
def test_one_of_several_sizes_is_drawn_for_each_ten_batches(replicas):
    convert()
    sizes = [f"resize_param {{ prob: {prob} height: {n} width: {n} }}" for prob, n in [(0, 9), (0.5, 4), (0.5, 6)]]
    net = source(" ".join(sizes), batch=1)

    with net.batches(replicas=replicas) as batches:
        widths = np.reshape([next(batches)["data"].shape[3] for _ in range(60)], (6, 10))

    assert set(widths.ravel()) == {4, 6}
    assert (widths == widths[:, :1]).all()
    assert [first_batch(net, start=10 * k, replicas=replicas)["data"].shape[3] for k in range(6)] == list(widths[:, 0])


def test_a_batch_depends_on_the_seed_and_its_number_alone():
    convert()
    distortion = "distort_param { brightness_prob: 1 brightness_delta: 30 hue_prob: 1 hue_delta: 18 }"
    net = source(f"resize_param {{ height: 8 width: 8 }} {distortion}", SAMPLER)
    with net.batches() as batches:
        first, second = next(batches), next(batches)

    jax.tree.map(np.testing.assert_array_equal, first_batch(net, start=1), second)
    assert not np.array_equal(first["data"], second["data"])
    assert not np.array_equal(first["data"], first_batch(net, seed=1)["data"])


def test_a_crowded_image_loses_no_box_and_devices_agree_on_the_rows():
    Path("crowd.xml").write_text(scenes.voc_xml([("cat", BOX)] * 20))
    Path("list.txt").write_text("a cat.png a cat.xml\na cat.png crowd.xml\n")
    convert()
    net = source(batch=1)

    labels = [first_batch(net, **position)["label"] for position in ({}, {"start": 1}, {"replicas": 2, "share": [0]})]

    assert [(x.shape[2], (x[..., 0] == 0).sum()) for x in labels] == [(16, 1), (64, 20), (64, 1)]


def test_a_sampler_keeps_to_its_constraint():
    sampler = BatchSampler(sampler={"min_scale": 0.3}, sample_constraint={"min_object_coverage": 1}, max_sample=1)
    objects, random = np.float32([[1, 0, 0.4, 0.4, 0.6, 0.6, 0]]), np.random.default_rng(0)

    crops = np.array([sample_crop([sampler], objects, random) for _ in range(50)])

    assert (crops[:, :2] <= 0.4001).all()
    assert (crops[:, 2:] >= 0.5999).all()
    assert sample_crop([sampler], objects[:0], random) is None


def test_resizing_and_recolouring_give_opencvs_pixels():
    with np.load(OWN / "opencv_resizing.npz") as recorded:
        for name in set(recorded) - {"image", "recoloured"}:
            method, expected = name.split()[0], recorded[name].astype(int)
            error = np.abs(interpolate(recorded["image"], *expected.shape[:2], method) - expected).max()
            assert error <= (method not in ("LINEAR", "NEAREST")), name
        # OpenCV keeps 180 hues, and Pillow 255.
        assert np.abs(recolour(recorded["image"], 0.7, 12) - recorded["recoloured"].astype(int)).mean() < 1.5


def test_a_plain_data_layer_refuses_ssds_augmentation_and_annotated_data_refuses_plain_records():
    Path("classes.txt").write_text("a cat.png 3\n")
    main(["convert_imageset", "./", "classes.txt", "db"])

    with pytest.raises(jcaffe.DataError, match="not an AnnotatedDatum"):
        source()
    with pytest.raises(jcaffe.DefinitionError, match="expand_param in this type"):
        jcaffe.compile(
            jcaffe.parse_net(layer("x", "Data", "", "data_param { batch_size: 1 } transform_param { expand_param {} }"))
        )


def test_the_detector_learns_from_generated_scenes_and_is_scored(caplog):
    assert scenes.main(Path("build/scenes"), train=64, test=20) == 0
    fields = {"net": CONFIG / "net.prototxt", "max_iter": 60, "test_interval": 60, "test_iter": 1, "random_seed": 0}

    with caplog.at_level("INFO"):
        run = jcaffe.train(CONFIG / "solver.prototxt", show_per_class_result=True, test_initialization=True, **fields)

    before, after = (score.outputs["map"] for score in run.scores)
    assert before < 0.1 < 0.3 < after
    assert "class3: " in caplog.text

    test_net = (CONFIG / "net.prototxt").read_text().replace("batch_size: 20", "batch_size: 7")
    in_sevens = jcaffe.load(jcaffe.parse_net(test_net), "build/scenes/detector_iter_60.caffemodel")
    scores = jcaffe.evaluate(in_sevens, ap_version="11point")
    assert (scores.samples, scores.mean_average_precision) == (20, pytest.approx(after, abs=1e-4))
