import numpy as np
import pytest

import jcaffe
from jcaffe import demo
from jcaffe.cli import main


def test_the_demo_saves_a_model_that_reads_new_images_and_files_that_hold_what_it_learned_from(tmp_path):
    folder = tmp_path / "new folder"

    assert main(["demo", str(folder), "-iterations=100"]) == 0

    model, new = jcaffe.load(folder / "deploy.prototxt", folder / "digits.caffemodel"), demo.digits(500, seed=7)
    assert np.mean(model(new["data"])["prob"].argmax(axis=1) == new["label"]) > 0.7
    with jcaffe.compile(folder / "train_val.prototxt", phase="train").batches() as batches:
        for name, blob in next(batches).items():
            np.testing.assert_array_equal(blob, demo.digits(**demo.project.TRAIN)[name][:64])


def test_writing_again_restores_what_is_missing(tmp_path):
    demo.write_pictures(tmp_path, "AC", 6)
    (tmp_path / "A/0.pgm").unlink()

    demo.write_pictures(tmp_path, "AC", 6)

    assert len(list(tmp_path.glob("[AC]/*.pgm"))) == 6


def test_the_demo_replaces_no_file_of_the_users(tmp_path, capsys):
    (tmp_path / "solver.prototxt").write_text("mine")

    assert main(["demo", str(tmp_path)]) == 1

    assert "solver.prototxt is not as the demo would write it" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"solver.prototxt": "mine"}


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(jcaffe.Error, match=r"file.*cannot be written"):
        demo.write_pictures(tmp_path / "file", "A", 1)


@pytest.mark.parametrize(
    ("arguments", "message"), [(("AZ", 1), 'cannot show "AZ"'), (("A", -1), "not -1 and 0"), (("A", 1, 0.5), "and 0.5")]
)
def test_what_cannot_be_drawn_is_refused(arguments, message):
    with pytest.raises(jcaffe.DataError, match=message):
        demo.draw(*arguments)
