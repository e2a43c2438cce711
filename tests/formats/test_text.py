import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import jcaffe
from jcaffe.formats import schema
from jcaffe.formats.solver import read_solver
from tests.nets import CLASSIFIER, compiled, inputs


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLASSIFIER.encode(),
        b"# note\r\n" + CLASSIFIER.replace("\n", "\r\n").encode(),
        b"# note\r" + CLASSIFIER.replace("\n", "\r").encode(),
        "# réseau\n".encode("latin-1") + CLASSIFIER.encode(),
        CLASSIFIER.replace(" ", "\t").encode(),
        ("# 网络\r\n" + CLASSIFIER).encode("utf-16"),
        "# 網路 C:\\users\\ 'x\n".encode("big5") + CLASSIFIER.encode(),
    ],
    ids=["byte-order mark", "crlf", "cr", "latin-1 comment", "tabs", "utf-16", "backslashes in a comment"],
)
def test_a_file_as_people_save_it_is_the_same_net(saved, tmp_path):
    path = tmp_path / "my nét.prototxt.txt"
    path.write_bytes(saved)

    assert jcaffe.compile(path) == compiled(CLASSIFIER)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('layer { type: "ReLU" relu_param { negative_slop: 1 } }', 'Did you mean "negative_slope"'),
        ('layer { type: "ReLU" relu_parm { } }', 'Did you mean "relu_param"'),
        ('layer { pooling_param { pool: "MAX" } }', "MAX, AVE, STOCHASTIC, without quotes"),
        ('layers { type: "Input" }', 'Write layer { type: "Name" }'),
        ("layer { blobs_lr: 1 }", "lr_mult"),
        ("// a note", "comment starts with #"),
        ('layer { name: "a"', "ends inside a block"),
        (r'layer { python_param { param_str: "C:\data" } }', "backslash"),
        ("layer { name: \u201ca\u201d }", "curly quotes"),
    ],
)
def test_a_syntax_error_has_its_line_and_a_hint(text, words):
    with pytest.raises(jcaffe.DefinitionError, match=r"^<text>:2") as caught:
        jcaffe.compile(jcaffe.parse_net('name: "n"\n' + text))

    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'"data\new\train.txt"', "data/new/train.txt"),
        (r"'C:\Users\数据\'", "C:/Users/数据/"),
        (r'"images\"', "images/"),
        (r'"a\\b"', r"a\b"),
        (r'"caf\303\251 \"x\""', 'café "x"'),
    ],
    ids=["tab and newline", "drive", "at the end", "doubled", "as protobuf writes"],
)
def test_a_backslash_in_a_path_is_a_separator_unless_it_is_plainly_an_escape(written, meant):
    net = jcaffe.parse_net(rf'layer {{ image_data_param {{ root_folder: {written} source: "s" }} name: "a\tb" }}')

    assert (net.layer[0].image_data_param.root_folder, net.layer[0].name) == (meant, "a\tb")


@pytest.mark.parametrize("name", [r"nets\train.prototxt", r"nets\\train.prototxt", r"D:\me\Near.txt", "./NEAR.txt"])
def test_a_solver_saved_on_windows_finds_its_net(name, tmp_path):
    (tmp_path / "nets").mkdir()
    (tmp_path / ("near.txt" if name.endswith(".txt") else "nets/train.prototxt")).write_text(CLASSIFIER)
    (path := tmp_path / "solver").write_text(f'net: "{name}"\r\nsnapshot_prefix: "runs\\new"\r\n', "utf-16")

    solver = read_solver(path, {})

    assert (solver.train_net()[0], solver.settings.snapshot_prefix) == (compiled(CLASSIFIER).definition, "runs/new")


def test_a_windows_path_that_leads_nowhere_is_explained(tmp_path):
    (path := tmp_path / "solver").write_text(r'net: "C:\temp\net.prototxt"')

    with pytest.raises(jcaffe.DefinitionError, match=r"C:/temp/net\.prototxt.*backslash"):
        read_solver(path, {}).train_net()


def test_text_in_place_of_a_path_is_explained():
    with pytest.raises(jcaffe.DefinitionError, match="parse_net"):
        jcaffe.compile(inputs(x=(1,)))


def test_old_data_layers_move_their_preprocessing_to_the_transform():
    v0 = 'layers { layer { name: "d" type: "data" source: "db" batchsize: 4 cropsize: 3 scale: 0.5 } top: "x" }'
    v1 = 'layers { name: "d" type: DATA top: "x" data_param { source: "db" batch_size: 4 crop_size: 3 scale: 0.5 } }'
    now = 'layer { name: "d" type: "Data" top: "x" data_param { source: "db" batch_size: 4 }'

    expected = jcaffe.parse_net(now + " transform_param { crop_size: 3 scale: 0.5 } }")
    assert jcaffe.parse_net(v0) == jcaffe.parse_net(v1) == expected


def test_messages_pickle():
    net = jcaffe.parse_net(CLASSIFIER)

    assert pickle.loads(pickle.dumps(net)) == net


def test_the_generated_schema_files_match_their_source(tmp_path):
    pytest.importorskip("grpc_tools", reason="the schema's compiler comes with the dev extra")
    folder, built = Path(schema.__file__).parent, tmp_path / "schema.binpb"

    command = [
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        f"-I{folder}",
        f"--descriptor_set_out={built}",
        "schema.proto",
    ]
    subprocess.run(command, check=True)

    assert built.read_bytes() == (folder / "schema.binpb").read_bytes()
    stub = (folder / "schema.pyi").read_text()
    fields = [field for message in schema.DESCRIPTOR.message_types_by_name.values() for field in message.fields]
    assert [field.full_name for field in fields if f"{field.name.upper()}_FIELD_NUMBER" not in stub] == []
