"""What a notebook shows, with the extra and without, and what importing jcaffe costs."""

import base64
import re
import subprocess
import sys
from html.parser import HTMLParser
from types import SimpleNamespace

import nbclient
import nbformat
import numpy as np
import pytest

import jcaffe
from jcaffe import view
from jcaffe.view import display, drawing, live, table
from tests.nets import CLASSIFIER, compiled, inner_product, inputs, layer, model_of
from tests.view.rendering import AWKWARD, named


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.words = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.words.append(data.strip())


@pytest.fixture
def no_extra(monkeypatch):
    drawing._graphviz.cache_clear()
    for module in ("pygraphviz", "matplotlib", "matplotlib.style", "matplotlib.figure"):
        monkeypatch.setitem(sys.modules, module, None)


def test_a_model_shows_its_table_and_its_graph():
    text = model_of(CLASSIFIER)._repr_html_()

    assert {"relu", "in place", "112", "7,776", "305", "8,136"} <= set(Page(text).words)
    assert b"+ BatchNorm + Scale + ReLU" in base64.b64decode(re.search('base64,(.*?)"', text)[1])


def test_the_table_keeps_its_alignment_where_jupyter_removes_its_style():
    text = table.element(table.rows(compiled(CLASSIFIER)))

    assert '<td style="text-align:left">conv</td>' in text
    assert '<td style="text-align:right">7,776</td>' in text


def test_names_stay_text():
    page = Page(named(*AWKWARD)._repr_html_())

    assert {*AWKWARD, f'Net "{AWKWARD[0]}"'} <= set(page.words)
    assert "script" not in page.tags


def test_a_large_net_shows_the_ends_of_its_table_and_no_graph(monkeypatch):
    for module, name, value in ((table, "_MOST_ROWS", 6), (table, "_ROWS_AT_EACH_END", 2), (display, "_MOST_BOXES", 3)):
        monkeypatch.setattr(module, name, value)

    page = Page(compiled(CLASSIFIER)._repr_html_())

    assert [name for name in ("conv", "norm", "relu", "pool", "305") if name in page.words] == ["conv", "pool", "305"]
    assert any(word.startswith("3 more layers") for word in page.words)
    assert "img" not in page.tags


def test_without_the_extra_a_net_shows_its_table_and_the_rest_name_it(no_extra):
    net, points = compiled(CLASSIFIER), jcaffe.octree.Points(np.eye(3), np.eye(3))

    page = Page(net._repr_html_())

    assert "7,776" in page.words
    assert any('"view" extra' in word for word in page.words)
    assert '"view" extra' in jcaffe.octree.build(points, depth=2)._repr_mimebundle_()["text/plain"]
    for draw in (lambda: view.graph(net).render("svg"), lambda: view.curves([1]), lambda: view.pictures(np.eye(4))):
        with pytest.raises(jcaffe.Error, match='"view" extra'):
            draw()


def test_jax_is_imported_by_the_first_name_and_matplotlib_is_not():
    script = """if True:
        import sys, jcaffe, jcaffe.cli, jcaffe.formats.database
        assert "jax" not in sys.modules and not hasattr(jcaffe, "absent") and "compile" in dir(jcaffe)
        assert jcaffe.octree.Batch._repr_mimebundle_ and all(hasattr(jcaffe, name) for name in jcaffe.__all__)
        assert jcaffe.view.graph and not {"matplotlib", "pygraphviz", "IPython"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_slow_first_drawing_does_not_hold_up_the_live_curves(monkeypatch):
    clock, drawn = SimpleNamespace(now=1), []

    def show(chart, **_):
        clock.now += 0 if drawn else 5
        drawn.append(chart)
        return SimpleNamespace(update=show)

    monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr("IPython.display.display", show)
    curves = live.LiveCurves(SimpleNamespace(net=compiled(CLASSIFIER), settings=SimpleNamespace(max_iter=9)))

    for iteration in range(3):
        curves.on_step(iteration, loss=1.0, rate=np.nan)
        clock.now += 3

    assert [[axes.get_title("left") for axes in chart.figure.axes] for chart in drawn] == [["loss"], ["loss"]]


def test_a_notebook_shows_the_curves_of_each_run_once():
    text = inputs(x=(4, 3), y=(4, 1)) + inner_product("fc", "x", 1) + layer("loss", "EuclideanLoss", "fc y")
    start = f"""if True:
        import jcaffe, numpy as np
        data = dict(x=np.ones((4, 3), "f"), y=np.ones((4, 1), "f"))
        options = dict(net=jcaffe.parse_net({text!r}), data=data, test_data=data, base_lr=0.1, max_iter=3)
        import jcaffe.view.live
        jcaffe.view.live._SHORTEST_PAUSE = jcaffe.view.live._PAUSE_PER_DRAWING = 0
    """
    cells = [start, "run = jcaffe.train(**options)", "jcaffe.train(**options | dict(max_iter=1))"]
    cells += ["run = jcaffe.train(**options, progress=False)", "run"]
    notebook, updates = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells]), []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, cell, index):
            updates.extend([index] * (message["msg_type"] == "update_display_data"))
            return super().process_message(message, cell, index)

    Client(notebook, timeout=None, startup_timeout=600).execute()

    images = [sum("image/png" in output.get("data", ()) for output in cell.outputs) for cell in notebook.cells]
    assert images == [0, 1, 1, 0, 1]
    assert updates.count(1) == 3  # two more steps, and the end
