"""Each tool and flag in Caffe 1.0's `bin` works, or is refused by name. The lists come from the programs' own help."""

import csv
import importlib
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jcaffe.cli import main
from jcaffe.formats.blobs import write_blob
from jcaffe.formats.datum import raw_pixels
from jcaffe.formats.schema import NetParameter
from jcaffe.formats.weights import read_weights
from tests.nets import inputs, layer, model_of
from tests.recorded import OWN
from tests.stores import in_tmp_path, read_database  # noqa: F401

CAFFE = """gpu=0 iterations=1 level=0 model=a phase=TEST sighup_effect=none sigint_effect=none snapshot=a solver=a
    stage=a weights=a"""
PYTHON = "model_def=a pretrained_model=a gpu mean_file= input_scale=1 raw_scale=1 channel_swap=0,1,2"
TOOLS = {  # with a value for each argument and flag
    **dict.fromkeys(("test", "time", "device_query"), ("", CAFFE)),
    "train": ("", f"{CAFFE} gpus=0"),
    "classification": ("a a a a a", ""),
    "classify": ("a a", f"{PYTHON} center_only images_dim=1,1 ext=png"),
    "compute_image_mean": ("a a", "backend=lmdb"),
    "convert_cifar_data": ("a a lmdb", ""),
    "convert_imageset": (
        "a a a",
        "backend=lmdb check_size encode_type=png encoded gray resize_height=1 resize_width=1 shuffle",
    ),
    "convert_mnist_data": ("a a a", "backend=lmdb"),
    "convert_mnist_siamese_data": ("a a a", ""),
    "detect": ("a a", f"{PYTHON} crop_mode=list context_pad=1"),
    "draw_net": ("a a", "rankdir=TB phase=ALL"),
    "extract_features": ("a a a a 1 lmdb CPU 0", ""),
    **dict.fromkeys(("upgrade_net_proto_binary", "upgrade_net_proto_text", "upgrade_solver_proto_text"), ("a a", "")),
}
RETIRED = ("finetune_net", "net_speed_benchmark", "test_net", "train_net")
SHARED_FLAGS = """alsologtostderr colorlogtostderr drop_log_memory log_dir=. log_link=. log_prefix logbuflevel=-1
    logbufsecs=0 logfile_mode=436 logtostderr max_log_size=1 minloglevel=0 stderrthreshold=0 stop_logging_if_full_disk
    symbolize_stacktrace v=1 vmodule=a=1 flagfile= fromenv= tryfromenv=v undefok=a"""
PRINTING_FLAGS = ("help", "helpfull", "helpshort", "helppackage", "version")
REFUSED_FLAGS = (
    *("alsologtoemail", "logemaillevel", "logmailer", "log_backtrace_at", "timing"),
    *("helpon", "helpmatch", "helpxml", "tab_completion_word", "tab_completion_columns"),
)


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_takes_all_its_flags(tool, monkeypatch):
    (words, own), calls = TOOLS[tool], []
    monkeypatch.setattr(importlib.import_module(f"jcaffe.cli.commands.{tool}"), "main", calls.append)

    assert main([tool, *words.split(), *(f"--{each}" for each in f"{own} {SHARED_FLAGS}".split())]) == 0
    assert len(calls) == 1


@pytest.mark.parametrize(
    "words", [[tool] for tool in RETIRED] + [["train", f"-{name}"] for name in REFUSED_FLAGS], ids=str
)
def test_the_rest_is_refused_by_name(words, capsys):
    assert main(words) == 1
    assert words[-1] in capsys.readouterr().err


@pytest.mark.parametrize("name", PRINTING_FLAGS)
def test_help_and_version_print_and_exit(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["draw_net", f"-{name}"])
    assert ("jcaffe version" if name == "version" else "-rankdir") in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "in_file", "on_stderr"),
    [
        ("", True, True),
        ("-logtostderr", False, True),
        ("-noalsologtostderr", True, False),
        ("-minloglevel=1", False, False),
    ],
)
def test_the_log_goes_where_it_does_in_caffe(flags, in_file, on_stderr, capsys):
    assert main(["device_query", "-log_dir", "logs", *flags.split()]) == 0

    files = Path("logs").glob("caffe.*.log.INFO.*")
    assert ["] Querying" in path.read_text() for path in files] == [True] * in_file
    assert (Path("logs/caffe.INFO").exists(), "] Querying" in capsys.readouterr().err) == (in_file, on_stderr)


def test_a_log_has_what_a_tool_prints_and_the_error_that_ended_it(capsys):
    Path("old").write_text("solver_type: RMSPROP base_lr: 1")

    assert main(["upgrade_solver_proto_text", "old", "new", "-log_dir=a"]) == 0
    assert main(["upgrade_solver_proto_text", "absent", "new", "-log_dir=b"]) == 1

    assert 'type: "RMSProp"' in Path("new").read_text()
    assert "] Wrote upgraded" in Path("a/upgrade_solver_proto_text.INFO").read_text()
    assert "] absent" in Path("b/upgrade_solver_proto_text.ERROR").read_text()
    assert capsys.readouterr().err.count("absent") == 1


def test_flags_come_from_files_and_the_environment(monkeypatch, capsys):
    Path("flags").write_bytes(b"# a comment\r\n--fromenv=iterations\r\n\r\n-undefok=other\r\n--other=1\r\n")
    monkeypatch.setenv("FLAGS_iterations", "3")
    monkeypatch.setenv("GLOG_minloglevel", "1")

    assert main(["-flagfile", "flags", "device_query", "-nolog_prefix"]) == 0
    assert capsys.readouterr().err == "As in Caffe, device_query takes no notice of -iterations.\n"

    Path("flags").write_text("-flagfile=flags")
    assert main(["device_query", "-flagfile=flags"]) == 1
    assert "includes itself" in capsys.readouterr().err


def save(*layers):
    Path("net.prototxt").write_text(text := "".join(layers))
    model = model_of(text)
    model.net.save_weights("net.caffemodel", model.params, model.state)


SIXES = np.full(4, 6, "<f4").tobytes()


@pytest.mark.parametrize(
    ("flag", "files"),
    [
        ("--save_seperately=false", {"big.dat": struct.pack("<2i", 2, 4) + SIXES * 2}),
        ("--save_seperately", dict.fromkeys(("00000_big", "00001_big"), struct.pack("<3i", 2, 1, 4) + SIXES)),
        ("--blob_header=false", dict.fromkeys(("00000_big", "00001_big"), SIXES)),
        ("--binary_mode=false", dict.fromkeys(("00000_big", "00001_big"), b"6.000000\n" * 4)),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_outputs_are_saved_in_ocnns_forms(flag, files, capsys):
    shapes = "shape { dim: [1, 4] } shape { dim: [1, 3] }"
    save(layer("d", "DummyData", "", f"dummy_data_param {{ {shapes} data_filler {{ value: 6 }} }}", tops="big small"))

    assert (
        main(["test", "-model=net.prototxt", "-weights=net.caffemodel", "-iterations=2", "-blob_prefix=out/", flag])
        == 0
    )

    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == files
    log = capsys.readouterr().err
    assert ("] small = 6" in log, "big = 6" in log) == (True, False)


def test_the_classifiers_and_the_detector_feed_bgr_less_the_mean(capsys):
    save(inputs(data=(1, 3, 2, 2)), layer("p", "Pooling", "data", "pooling_param { pool: AVE global_pooling: true }"))
    Image.new("RGB", (4, 4), (10, 20, 40)).save("a.png")
    write_blob("mean.binaryproto", np.ones((1, 3, 2, 2)))
    Path("labels").write_text("blue\ngreen\nred\n")
    Path("windows.csv").write_text("filename,xmin,ymin,xmax,ymax\na.png,1,0,4,3\n")
    flags = ["--model_def=net.prototxt", "--pretrained_model=net.caffemodel", "--mean_file=mean.binaryproto"]

    assert main(["classification", "net.prototxt", "net.caffemodel", "mean.binaryproto", "labels", "a.png"]) == 0
    assert capsys.readouterr().out.splitlines()[1:] == ['39.0000 - "blue"', '19.0000 - "green"', '9.0000 - "red"']

    assert main(["classify", ".", "scores", "--ext=png", "--images_dim=3,3", *flags]) == 0
    np.testing.assert_allclose(np.load("scores.npy"), [[39, 19, 9]], rtol=1e-5)

    assert main(["detect", "windows.csv", "found.csv", "--crop_mode=list", "--context_pad=0", *flags]) == 0
    _, (name, *numbers) = csv.reader(Path("found.csv").read_text().splitlines())
    assert (name, list(map(float, numbers))) == ("a.png", pytest.approx([0, 1, 3, 4, 39, 19, 9], rel=1e-5))

    assert main(["draw_net", "net.prototxt", "net.dot"]) == 0
    assert "Pooling" in Path("net.dot").read_text("utf-8")


def test_a_siamese_pair_is_labelled_by_whether_its_digits_agree():
    digits = bytes([0, 1] * 8)
    Path("images").write_bytes(struct.pack(">4i", 2051, 16, 1, 1) + digits)
    Path("labels").write_bytes(struct.pack(">2i", 2049, 16) + digits)

    assert main(["convert_mnist_siamese_data", "images", "labels", "pairs", "-backend=lmdb"]) == 0

    records = read_database("pairs", "lmdb").values()
    found = {(*raw_pixels(datum).ravel().tolist(), datum.label) for datum in records}
    assert (len(records), found) == (16, {(0, 0, 1), (0, 1, 0), (1, 0, 0), (1, 1, 1)})


@pytest.mark.parametrize("case", ["v0_net_v0_weights", "v1_net_v1_weights"])
def test_an_upgraded_caffemodel_keeps_its_weights(case):
    old = OWN / "nets" / case / "weights.caffemodel"

    assert main(["upgrade_net_proto_binary", str(old), "new"]) == 0

    assert not NetParameter.FromString(Path("new").read_bytes()).layers
    before, after = (
        {name: [blob.array().tolist() for blob in blobs.values()] for name, blobs in read_weights(path).items()}
        for path in (old, "new")
    )
    assert before == after != {}
