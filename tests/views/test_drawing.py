import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_mbml as mb


@pytest.fixture(scope="module")
def quiz():
    coords = {"person": range(4), "topic": range(2), "question": range(3)}
    needed, both = np.array([[1, 0], [0, 1], [1, 1]]), ("person", "question")
    with pm.Model(coords=coords):
        guess = pm.Beta("guess", 2.5, 7.5, dims="question")
        skill = pm.Bernoulli("skill", 0.5, dims=("person", "topic"))
        has = pm.Deterministic("has_skills", pt.all(skill[:, None] >= needed, axis=-1), dims=both)
        pm.Bernoulli("correct", pt.switch(has, 0.9, guess), observed=np.eye(4, 3), dims=both)
        return mb.plan()


def laid_out(graph):
    """The nodes, the plates with their members, and the lines' labels, as `dot` reads them."""
    layout = json.loads(graph.pipe(format="json"))
    objects = layout["objects"]
    plates = {
        o["label"]: {objects[n]["label"] for n in o["nodes"]} for o in objects if "nodes" in o
    }
    lines = {
        (objects[line["tail"]]["label"], objects[line["head"]]["label"]): " ".join(
            line.get("label", "").replace(r"\l", "").split()
        )
        for line in layout["edges"]
    }
    return {o["label"]: o for o in objects if "nodes" not in o}, plates, lines


def test_the_books_notation(quiz):
    nodes, plates, lines = laid_out(quiz.to_graphviz())
    shapes = {label: node["shape"] for label, node in nodes.items()}
    assert {label for label in shapes if shapes[label] == "square"} == {"Beta", "Bernoulli", "all"}
    assert {shapes[name] for name in ("guess", "skill", "has_skills", "correct")} == {"ellipse"}
    assert nodes["skill"]["fillcolor"] == "white" != nodes["correct"]["fillcolor"]
    members = plates["person (4) \N{MULTIPLICATION SIGN} question (3)"]
    assert members == {"all", "has_skills", "Bernoulli", "correct"}
    assert {("skill", "all"), ("all", "has_skills"), ("has_skills", "Bernoulli")} < set(lines)
    assert not any(lines.values())


def test_forneys_notation_with_numbers():
    with pm.Model():
        pm.Bernoulli("y", pm.Beta("theta", 3, 2), observed=[1, 0])
        _, _, lines = laid_out(mb.plan().to_graphviz(style="forney", messages=True))
    assert lines == {
        ("Beta", "="): "theta ↓ 1 ↑ 4",
        ("=", "Bernoulli"): "↑ 2-3",
        ("Bernoulli", ""): "y",
    }


def test_one_reader_needs_no_equality_node():
    with pm.Model():
        pm.Bernoulli("y", pm.Beta("theta", 1, 1), observed=1)
        _, _, lines = laid_out(mb.plan().to_graphviz(style="forney", messages=True))
    assert lines == {("Beta", "Bernoulli"): "theta ↓ 1 ↑ 2", ("Bernoulli", ""): "y"}


def test_arrows_for_one_variable_pass_through_deterministics(quiz):
    _, _, lines = laid_out(quiz.to_graphviz(messages="skill"))
    assert {ends for ends in lines if lines[ends]} == {("Bernoulli", "skill"), ("skill", "all")}
    heard = [s.number for s in quiz.schedule if s.variable == "skill" and "correct" in s.sender]
    assert lines["skill", "all"].endswith(f"↑ {heard[0]}-{heard[-1]}")


def test_data_potentials_and_variables_without_messages_are_drawn():
    with pm.Model():
        x, seen = pm.Data("x", [1.0, 2.0]), pm.Data("seen", [0.0, 1.0])
        slope = pm.Laplace("slope", 0, 1)
        pm.Normal("y", slope * x, observed=seen, shape=seen.shape)
        pm.Potential("pull", -(slope**2))
        _, _, lines = laid_out(mb.plan().to_graphviz())
    assert set(lines) == {
        ("Laplace", "slope"),
        ("slope", "Normal"),
        ("x", "Normal"),
        ("Normal", "y"),
        ("slope", r"Potential\npull"),
    }


@pytest.mark.parametrize("style", ["book", "forney"])
def test_names_stay_text(odd, style):
    model, names = odd
    picture = mb.plan(model).to_graphviz(style, messages=True).pipe(format="svg")
    elements = ElementTree.fromstring(picture).iter("{http://www.w3.org/2000/svg}text")
    texts = {element.text.strip() for element in elements}
    assert texts >= {*"\n".join(names).split("\n"), "<i>\\G (2)"}


def test_a_plan_shows_its_text_and_its_graph(odd):
    html = mb.plan(odd[0])._repr_html_()
    assert "<svg" in html
    assert "joint Gaussian" in html
    assert "<b>" not in html


def test_without_dot_the_error_says_how_to_get_it(quiz, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="conda install"):
        quiz.to_graphviz()
    assert "conda install" in quiz._repr_html_()


def test_bad_options(quiz):
    with pytest.raises(ValueError, match="'book' or 'forney'"):
        quiz.to_graphviz(style="bishop")
    with pytest.raises(KeyError, match="Did you mean 'guess'"):
        quiz.to_graphviz(messages="gues")


@pytest.mark.slow
def test_inference_loads_none_of_the_views():
    script = """
import sys, pymc as pm, pymc_mbml as mb
with pm.Model():
    pm.Bernoulli("y", pm.Beta("theta", 1, 1), observed=1)
    print(mb.infer(), mb.plan())
assert not {"pymc_mbml.results.messages", "pymc_mbml.views"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
