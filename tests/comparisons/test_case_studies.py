from types import SimpleNamespace

import pytest

from comparisons import case_studies, verdicts


def test_an_unknown_model_is_refused_with_the_choices(capsys):
    with pytest.raises(SystemExit):
        case_studies.main(["skils"])
    assert "no model 'skils'; choose from skills_fixed_guess" in capsys.readouterr().err


@pytest.mark.parametrize(("agrees", "runs"), [(True, [100]), (False, [100]), (None, [100, 400])])
def test_only_a_missing_verdict_earns_longer_chains(monkeypatch, agrees, runs):
    asked = []

    def compare(model, draws, tune):
        asked.append(draws)
        return SimpleNamespace(agrees=agrees, verdict="")

    monkeypatch.setattr(verdicts.mb, "compare", compare)
    verdicts.compare_until_judged(None, 100)
    assert asked == runs


@pytest.mark.slow
def test_a_case_study_runs_to_a_verdict(capsys):
    assert case_studies.main(["murder_mystery"]) == 0
    assert capsys.readouterr().out.rstrip().endswith("agrees")
