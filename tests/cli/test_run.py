import numpy as np
import pytest
from PIL import Image

from jcaffe.cli import main
from jcaffe.formats.blobs import write_blob
from tests.nets import CLASSIFIER, assert_close, inputs, layer, model_of
from tests.recorded import SHARED

RGB = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
BGR = RGB[:, :, ::-1].transpose(2, 0, 1).astype(np.float32)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_of(CLASSIFIER)
    (tmp_path / "net.prototxt").write_text(CLASSIFIER)
    model.net.save_weights("w.caffemodel", model.params, model.state)
    Image.fromarray(RGB).save("a.png")
    return model


def run(*words):
    return main(["run", "-model", "net.prototxt", "--weights=w.caffemodel", "a.png", *words])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], BGR),
        (["-channels", "rgb", "-mean", "1,2,3", "-scale", "0.5"], (BGR[::-1] - [[[1]], [[2]], [[3]]]) * 0.5),
        (["-mean_file", "mean.binaryproto"], BGR - np.arange(1, 9)),
        (["-resize", "8", "-size", "4,6"], BGR[:, 2:6, 1:7]),
    ],
    ids=["defaults", "rgb, mean and scale", "a larger mean image", "crop"],
)
def test_preprocessing_follows_the_flags(model, words, expected):
    write_blob("mean.binaryproto", np.tile(np.arange(10), (1, 3, 10, 1)))

    assert run(*words, "-blobs", "data,pool", "-output", "out.npz") == 0

    with np.load("out.npz") as blobs:
        assert_close(dict(blobs), {"data": expected[None], "pool": model(expected[None], "pool")["pool"]})


def test_the_top_classes_are_printed_with_their_names(model, tmp_path, capsys):
    names = ["ant", "bee", "crane fly", "drône", "earwig"]
    (tmp_path / "labels.txt").write_text("\r\n".join(names) + "\r\n\r\n", encoding="utf-8-sig")
    scores = np.asarray(model(BGR[None])["fc"][0])

    run("-labels", "labels.txt", "-top", "2")

    lines = capsys.readouterr().out.splitlines()[2:]
    assert [line.split(maxsplit=2)[::2] for line in lines] == [[str(i), names[i]] for i in np.argsort(-scores)[:2]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-labels", "net.prototxt"], "7 names"),
        (["-mean", "1,2"], "2 channels"),
        (["-size", "20"], '"fc"'),
        (["-blobs", "pol"], 'Did you mean "pool"'),
        (["-mean_file", "none"], "cannot be read"),
    ],
)
def test_a_mistake_is_one_message_and_status_1(model, capsys, words, message):
    assert run(*words) == 1
    assert message in capsys.readouterr().err


def test_a_net_that_draws_random_numbers_is_given_a_key(model, tmp_path):
    drawn = layer("y", "Pooling", "x", "phase: TRAIN pooling_param { pool: STOCHASTIC kernel_size: 1 }")
    (tmp_path / "drawn.prototxt").write_text(inputs(x=(1, 3, 8, 8)) + drawn)

    assert main(["run", "-model", "drawn.prototxt", "a.png", "-output", "out.npz"]) == 0
    with np.load("out.npz") as blobs:
        assert_close(blobs["y"], BGR[None])


def test_summary_counts_parameters_and_multiply_adds(model, capsys):
    main(["-model", "net.prototxt", "summary"])

    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert rows[2] == ["conv", "Convolution", "conv", "(2,", "4,", "6,", "6)", "112", "7,776"]
    assert rows[-1] == ["Total", "305", "8,136"]


@pytest.mark.skipif(not SHARED.exists(), reason="needs the pretrained LeNet in ../shared")
def test_a_pretrained_lenet_reads_digits(tmp_path, capsys):
    zoo, paths = SHARED / "zoo" / "pretrained", [str(tmp_path / f"{digit}.png") for digit in range(10)]
    with Image.open(zoo / "digits.png") as digits:
        for digit, path in enumerate(paths):
            digits.crop((28 * digit, 0, 28 * digit + 28, 28)).save(path)
    files = [f"-model={zoo}/lenet_mnist/net.prototxt", f"-weights={zoo}/lenet_mnist/weights.caffemodel"]

    main(["run", *files, "-scale", "0.00390625", "-top", "1", *paths])

    assert [int(line.split()[0]) for line in capsys.readouterr().out.splitlines()[2::3]] == list(range(10))


def test_a_data_layers_preprocessing_applies_unless_flags_give_another(model, tmp_path):
    (tmp_path / "list.txt").write_text("a.png 0")
    source = 'image_data_param { source: "list.txt" batch_size: 1 new_height: 8 new_width: 8 }'
    settings = f"{source} transform_param {{ scale: 0.5 mean_value: 100 crop_size: 4 }}"
    (tmp_path / "fed.prototxt").write_text(layer("data", "ImageData", "", settings) + layer("y", "Power", "data"))

    for words, mean in (([], 100), (["-mean", "7"], 7)):
        assert main(["run", "-model", "fed.prototxt", "a.png", "-output", "out.npz", *words]) == 0
        assert_close(np.load("out.npz")["y"][0], (BGR[:, 2:6, 2:6] - mean) * 0.5)


def test_output_never_takes_an_images_name(model, capsys):
    with pytest.raises(SystemExit):
        run("-output", "a.png")

    assert "does not end in .npz" in capsys.readouterr().err


def test_a_folder_stands_for_its_images_and_the_shorter_side_keeps_their_aspect(model, tmp_path, capsys):
    (tmp_path / "more/deep").mkdir(parents=True)
    (tmp_path / "more/notes.txt").write_text("no image")
    wide = np.pad(RGB, [(0, 0), (3, 3), (0, 0)]).repeat(2, 0).repeat(2, 1)
    Image.fromarray(wide).save("more/wide.PNG")
    Image.fromarray(wide.swapaxes(0, 1)).save("more/deep/tall.png")

    assert run("more", "-shorter_side=8", "-blobs=data", "-output=out.npz") == 0

    with np.load("out.npz") as blobs:
        np.testing.assert_array_equal(blobs["data"], [BGR, BGR.swapaxes(1, 2), BGR])
    (tmp_path / "empty").mkdir()
    assert run("empty") == 1
    assert "empty: the folder holds no images" in capsys.readouterr().err
