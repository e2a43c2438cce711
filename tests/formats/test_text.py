import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import jcaffe
from jcaffe.formats import schema
from tests.nets import CLASSIFIER, compiled, inputs


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLASSIFIER.encode(),
        b"# note\r\n" + CLASSIFIER.replace("\n", "\r\n").encode(),
        b"# note\r" + CLASSIFIER.replace("\n", "\r").encode(),
        "# réseau\n".encode("latin-1") + CLASSIFIER.encode(),
        CLASSIFIER.replace(" ", "\t").encode(),
    ],
    ids=["byte-order mark", "crlf", "cr", "latin-1 comment", "tabs"],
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
        ("layer { power_param { shift: - 1 } }", "minus sign"),
        ('layer { name: "a"', "ends inside a block"),
    ],
)
def test_a_syntax_error_has_its_line_and_a_hint(text, words):
    with pytest.raises(jcaffe.DefinitionError, match=r"^<text>:2") as caught:
        jcaffe.compile(jcaffe.parse_net('name: "n"\n' + text))

    assert words in str(caught.value)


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
