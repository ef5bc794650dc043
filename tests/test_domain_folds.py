"""Leave-one-domain-out studies, and every row of COCOA's tables, through the whole engine."""

import pytest

from orchestrator import Sweep
from orchestrator.core.errors import Inapplicable
from orchestrator.search.resolving import draft, resolve
from search_spaces.papers import PAPERS
from tests.toys import write_features

DOMAINS = ("a", "b", "c", "d")
ROWS = sorted({method for table in PAPERS["cocoa"].tables.values() for method in table.methods})
NEED_A_BACKBONE = {"cumix_fclswgan", "rot_fclswgan"}
SMALL = {
    "encoder.steps": 60, "encoder.batch_size": 48, "encoder.lr": 0.03,
    "generator.steps": 60, "generator.hidden": 32, "generator.batch_size": 48, "generator.lr": 5e-3,
    "generator.noise": 8, "generator.σ": 0.3, "generator.B_lr_factor": 1, "generator.classifier_steps": 40,
    "classifier.steps": 30, "classifier.per_class": 30, "classifier.lr": 0.03,
}  # fmt: skip


@pytest.fixture(scope="module")
def domain_data(tmp_path_factory):
    return write_features(tmp_path_factory.mktemp("data") / "styles", domains=DOMAINS, each=8, noise=1.0)


def small(study, data, workspace, sizes=SMALL, **options):
    options = {"frozen": True, "preset": "quick", "trials": 0, "seeds": 1, "local": True, **options}
    fields = draft(Sweep(study, data, **options)).method.settings()
    own = {path: value for path, value in sizes.items() if path in fields}
    return Sweep(study, data, set=own, workspace=workspace, **options)


def final_keys(sweep):
    design = resolve(sweep, dry=True)
    return {resolved.name: resolved.key for resolved in design.final_job(design.folds[0], {}, 0).chain}


def test_scrambling_the_target_domain_changes_no_chosen_setting(domain_data, tmp_path, workspace):
    options = {"domains": DOMAINS, "each": 8, "noise": 1.0}
    scrambled = write_features(tmp_path / "other", **options, scramble=lambda _, split, domain: domain == "b")
    clean, other = (
        small("cocoa", data, workspace, folds=["b"], trials=3).run().folds["b"]
        for data in (domain_data, scrambled)
    )
    assert (clean.params, clean.val) == (other.params, other.val)
    assert {"generator.λ_G", "offset.γ"} < set(clean.params)
    assert clean.validation_domain == "c"
    assert clean.test["ZSL"] > other.test["ZSL"] + 20


@pytest.mark.parametrize("study", ROWS)
def test_every_row_learns_on_frozen_features_or_says_why_not(study, domain_data, workspace):
    sweep = small(study, domain_data, workspace, folds=["a"])
    if study in NEED_A_BACKBONE:
        with pytest.raises(Inapplicable, match="frozen"):
            sweep.run()
    else:
        assert sweep.run().test["ZSL"] > 35  # chance is 17


@pytest.mark.parametrize("study", ["cocoa", "fgn", "cumix"])
def test_without_domains_seen_and_unseen_classes_compete(study, toy_data, workspace):
    assert small(study, toy_data, workspace).run().test["H"] > 25  # chance is 4


def test_dsen_takes_domain_folds_and_maximises_h(domain_data, workspace):
    sweep = small(
        "dsen",
        domain_data,
        workspace,
        {"heads.hidden": 32, "heads.steps": 150, "heads.lr": 0.01},
        folds=["a"],
    )
    assert resolve(sweep, dry=True).objective == "H"
    test = sweep.run().test
    assert min(test["U"], test["S"], test["H"]) > 0 and test["ZSL"] > 35


def test_variants_share_every_stage_that_they_can(workspace):
    names = ["cocoa", "cocoa_s1", "cocoa_s2", "cocoa_s3", "rot_fclswgan", "cocoa_agg", "spnet"]
    s4, s1, s2, s3, wgan, agg, spnet = (
        final_keys(Sweep(f"{name}_demo", workspace=workspace)) for name in names
    )
    assert len({keys["encoder"] for keys in (s4, s1, s2, s3, wgan)}) == 1
    assert agg["encoder"] == spnet["encoder"] != s4["encoder"]
    assert s4["generator"] == s3["generator"] != s2["generator"]
    assert s4["classifier"] != s3["classifier"]


@pytest.mark.slow
def test_all_parts_train_a_backbone_together(workspace):
    parts = {f"encoder.{name}": 0.1 for name in ("rotation", "dann", "λ_F", "λ_C", "λ_R", "η_I", "η_F")}
    sizes = {**parts, "encoder.N": 1, "encoder.epochs": 2, "encoder.steps": 30, "encoder.batch_size": 24}
    fold = resolve(Sweep("spnet_demo"), dry=True).folds[0].name
    sweep = small("ale_demo", None, workspace, sizes, frozen=False, image_trials=0, folds=[fold])
    assert sweep.run().test["ZSL"] > 10  # chance is 5


@pytest.mark.slow
def test_cocoa_learns_every_domain_of_the_demo_data(workspace):
    result = Sweep("cocoa_demo", workspace=workspace, local=True, trials=0).run()
    assert len(result.folds) == 4
    assert min(fold.test["ZSL"] for fold in result.folds.values()) > 15  # chance is 5
