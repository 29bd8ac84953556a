import pytest

from scopewise_inference.bundle import Bundle
from scopewise_schemas.errors import InputError
from scopewise_training import export as exporting
from scopewise_training.engine.graphs import ExportError
from scopewise_training.export import export
from tests.tensorrt import objections
from tests.training.conftest import train_tiny


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    backbone = {"name": "test_vit", "size": 32, "pretrained": False}
    return train_tiny(
        "surgery", tmp_path_factory.mktemp("int8") / "run", backbone=backbone, phantoms=3
    )


def test_a_backbone_is_rounded_once_its_validation_scores_are_known(run, tmp_path):
    cases = exporting.validation_cases(run, "phantom")
    exported = export(run, tmp_path / "bundle", int8_on=cases)

    bundle = Bundle.open(exported.bundle)
    assert len(cases) == 1
    assert exported.weights == bundle.manifest.graphs["trunk"].weights == "int8"
    assert b"DequantizeLinear" in bundle.read_graph("trunk")
    assert exported.validation_scores["accuracy"].keys() == {"fp32", "int8"}
    assert objections(bundle, tmp_path) == []


@pytest.mark.parametrize(("score", "is_refused"), [(0.79, False), (0.7899, True), (0.9, False)])
def test_a_loss_of_more_than_a_hundredth_is_refused(score, is_refused, monkeypatch):
    monkeypatch.setattr(exporting, "_scores", lambda bundle, _: {"auc": bundle})
    if is_refused:
        with pytest.raises(ExportError, match=r"lowers the validation auc from 0\.800 to 0\.790"):
            exporting.check_scores(0.8, score, [])
    else:
        assert exporting.check_scores(0.8, score, []) == {"auc": {"fp32": 0.8, "int8": score}}


def test_a_backbone_without_linear_layers_is_refused_at_once(tiny, tmp_path):
    run, _ = tiny("surgery")
    with pytest.raises(InputError, match="has none"):
        export(run, tmp_path / "bundle", int8_on=exporting.validation_cases(run, "phantom"))
