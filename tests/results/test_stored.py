import io
import pickle

import numpy as np
import pytest
import xarray as xr

import pymc_mbml as mb
from pymc_mbml.results.stored import beliefs_from


class ListingUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        self.modules.add(module)
        return super().find_class(module, name)


def pickled(posterior):
    return pickle.loads(pickle.dumps(posterior))


@pytest.fixture(params=["live", "pickle", "netcdf"])
def kept(request, tmp_path):
    def through_netcdf(posterior):
        posterior.to_xarray().to_netcdf(tmp_path / "posterior.nc", engine="h5netcdf")
        return xr.load_dataset(tmp_path / "posterior.nc", engine="h5netcdf")

    return {"live": lambda same: same, "pickle": pickled, "netcdf": through_netcdf}[request.param]


def test_families_are_kept(coins, quiz, kept):
    beliefs = beliefs_from(kept(mb.infer(coins)), ["bias"])
    np.testing.assert_allclose(beliefs.families["bias"].alpha, [4, 3])
    assert beliefs.exact and beliefs.joint is None
    assert list(beliefs.axes["bias"][0][1]) == ["<b>gold</b>", "tin"]
    skill = beliefs_from(kept(mb.infer(quiz[0])), ["skill"]).families["skill"]
    np.testing.assert_allclose(skill.probs[0], quiz[1].sum(axis=1))


@pytest.mark.parametrize(
    ("names", "places"), [(["slopes"], [1, 2]), (["slopes", "intercept"], [1, 2, 0])]
)
def test_gaussians_stay_joint(line, kept, names, places):
    model, _, mean, covariance = line
    joint = beliefs_from(kept(mb.infer(model)), names).joint
    np.testing.assert_allclose(joint.mean, mean[places])
    expected = covariance[np.ix_(places, places)]
    np.testing.assert_allclose(np.linalg.inv(joint.precision.toarray()), expected)


def test_an_unknown_name_is_explained(coins, kept):
    with pytest.raises(KeyError, match="Did you mean 'bias'"):
        beliefs_from(kept(mb.infer(coins)), ["bais"])


def test_a_marginal_without_a_family_is_stored_as_its_match(line):
    posterior = mb.infer(line[0])
    beliefs = beliefs_from(posterior.to_xarray("growth"), ["growth"])
    assert beliefs.families["growth"].mean() == pytest.approx(posterior["growth"].mean())
    assert not beliefs.exact


def test_other_datasets_are_refused(line):
    dataset = mb.infer(line[0]).to_xarray()
    with pytest.raises(ValueError, match="not a posterior"):
        beliefs_from(xr.Dataset(), ["slopes"])
    with pytest.raises(ValueError, match="later release"):
        beliefs_from(dataset.assign_attrs(pymc_mbml_format=2), ["slopes"])


def test_selecting_by_label_carries_the_joint_along(line):
    model, _, mean, covariance = line
    dataset = mb.infer(model).to_xarray().sel(feature=["dose"])
    joint = beliefs_from(dataset, ["slopes"]).joint
    np.testing.assert_allclose(joint.mean, mean[2])
    np.testing.assert_allclose(joint.precision.toarray(), 1 / covariance[2, 2])


def test_a_pickle_answers_as_before(coins, line, quiz):
    for model in (coins, line[0], quiz[0]):
        before = mb.infer(model)
        after = pickled(pickled(before))
        assert after.summary().equals(before.summary())
        assert (after.method, after.log_evidence) == (before.method, before.log_evidence)
        for name in before:
            np.testing.assert_array_equal(after[name].pdf(1.0), before[name].pdf(1.0))
        for name, values in before.sample().posterior.data_vars.items():
            xr.testing.assert_identical(after.sample().posterior[name], values)


def test_a_pickle_names_no_internals(line):
    unpickler = ListingUnpickler(io.BytesIO(pickle.dumps(mb.infer(line[0]))))
    unpickler.modules = set()
    unpickler.load()
    others = {module for module in unpickler.modules if not module.startswith("numpy")}
    assert others == {"pymc_mbml.results.posterior"}


def test_a_pickle_gives_no_more_draws_than_it_holds(coins, line):
    assert pickled(mb.infer(coins)).sample(10_000).posterior.sizes["draw"] == 10_000
    with pytest.raises(ValueError, match="pickled with 4000"):
        pickled(mb.infer(line[0])).sample(10_000)
