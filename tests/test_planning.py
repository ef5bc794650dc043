"""What the plan estimates, and how many workers it gives a trial."""

from dataclasses import replace

import pytest

from models.backbones import TINY, Backbone
from orchestrator import EndToEnd, Method, Study, Sweep
from orchestrator.cluster.compute import Compute
from orchestrator.cluster.resources import Hardware, Node, Resources
from orchestrator.core.errors import UserError
from orchestrator.runner.jobs import JobKind
from orchestrator.runner.timing import Cost
from orchestrator.search.plan import make_plans
from orchestrator.search.resolving import resolve
from orchestrator.training.parallel import world_size
from tests.toys import Linear, toy_study, write_images

HOUR = 3600.0


class OnImages(Linear, EndToEnd):
    def recipe(self, model, context):
        recipe = super().recipe(model, context)
        recipe.phases[0].updates[0].optimizer.add_param_group({"params": context.encoder.parameters()})
        return recipe


class Unsound(OnImages):
    def recipe(self, model, context):
        raise MemoryError("no room for it")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("data") / "images")


def study_of(stage, seeds=1):
    return Study(Method("mine", {"backbone": Backbone(name=TINY, image_size=16), "fit": stage}), seeds=seeds)


class Cluster(Compute):
    """Its jobs take the given seconds, by their number of workers. With None there, the workers die."""

    def __init__(self, nodes, seconds):
        self.nodes, self.seconds, self.timed = nodes, seconds, []

    def hardware(self):
        return Hardware(tuple(self.nodes))

    def call(self, function, resources):
        self.timed.append(resources.workers)
        if (seconds := self.seconds[resources.workers]) is None:
            raise ConnectionError("a worker died")
        return [Cost(seconds, 1, 1)]


def plan_on(cluster, images, workspace, seeds=1, **options):
    sweep = Sweep(study_of(OnImages(), seeds), images, workspace=workspace, **options)
    return make_plans([resolve(sweep, dry=True)], cluster, time_features=True)[0]


@pytest.mark.parametrize(
    ("nodes", "seeds", "seconds", "workers", "timed"),
    [
        pytest.param([Node(32, 8)], 1, {1: HOUR, 2: HOUR / 1.8, 4: HOUR / 3}, 4, [1, 2, 4], id="faster"),
        pytest.param([Node(32, 8)], 1, {1: HOUR, 2: HOUR / 1.8, 4: HOUR}, 2, [1, 2, 4], id="two are best"),
        pytest.param([Node(32, 8)], 1, {1: HOUR, 2: HOUR / 1.2, 4: HOUR * 2}, 1, [1, 2, 4], id="no faster"),
        pytest.param([Node(32, 8)], 1, {1: HOUR, 2: None}, 1, [1, 2], id="sharing fails"),
        pytest.param([Node(32, 8)], 1, {1: 60.0}, 1, [1], id="too short to time"),
        pytest.param([Node(32, 8)], 3, {1: HOUR, 2: HOUR / 2}, 2, [1, 2], id="seeds come first"),
        pytest.param([Node(32, 8)], 5, {1: HOUR}, 1, [1], id="none is idle"),
        pytest.param([Node(4, 0), *[Node(8, 1)] * 4], 1, {1: HOUR}, 1, [1], id="one GPU a node"),
        pytest.param([Node(32, 0)], 1, {1: HOUR}, 1, [1], id="no GPU"),
    ],
)
def test_idle_gpus_join_a_trial_only_if_that_is_timed_and_faster(
    images, workspace, nodes, seeds, seconds, workers, timed
):
    plan = plan_on(cluster := Cluster(nodes, seconds), images, workspace, seeds)
    assert (plan.resources[JobKind.IMAGES].workers, cluster.timed) == (workers, timed)
    assert plan.job_seconds["fit"] == pytest.approx(seconds[workers] / seeds)


@pytest.mark.parametrize(("seconds", "estimate"), [({1: HOUR, 2: 2 * HOUR}, 2 * HOUR), ({1: 60.0}, 60.0)])
def test_the_estimate_is_never_divided_by_the_workers_asked_for(images, workspace, seconds, estimate):
    plan = plan_on(Cluster([Node(8, 1)] * 2, seconds), images, workspace, workers=2)
    assert (plan.resources[JobKind.IMAGES].workers, plan.job_seconds["fit"]) == (2, estimate)


@pytest.mark.parametrize(
    ("nodes", "workers", "resources"),
    [
        ([Node(2, 0)], 1, Resources(1, 2, 0, 1)),
        ([Node(2, 0)], 2, Resources(2, 1, 0, 1)),
        ([Node(3, 0), Node(3, 0)], 3, Resources(3, 1, 0, 2)),
        ([Node(4, 0), Node(32, 8)], 4, Resources(4, 4, 1, 2, on_one_node=True)),
        ([Node(12, 3), Node(12, 3)], 2, Resources(2, 4, 1, 2, on_one_node=True)),
        ([Node(12, 3), Node(12, 3)], 4, Resources(4, 4, 1, 1)),
    ],
)
def test_workers_span_nodes_only_if_none_has_room_for_them(nodes, workers, resources):
    assert Hardware(tuple(nodes)).for_images(workers) == resources


@pytest.mark.parametrize(
    ("asked", "free", "workers", "cpus"),
    [
        (Resources(4, 8, 1, 1), Node(20, 2), 2, 8),
        (Resources(1, 8, 1, 1), Node(0, 1), 1, 0),
        (Resources(4, 8, 1, 1), Node(64, 4), 2, 4),
        (Resources(4, 8, 1, 1), Node(64, 0), 4, 8),
        (Resources(1, 4, 0, 1), Node(3, 0), 1, 3),
        (Resources(2, 1, 0, 1), Node(1, 0), 1, 1),
    ],
)
def test_a_job_that_cannot_be_placed_takes_what_is_free(asked, free, workers, cpus):
    assert asked.reduced_to(free) == replace(asked, workers=workers, cpus=cpus)


def test_a_stage_that_cannot_be_timed_is_named_and_does_not_pass_for_a_short_one(images, workspace):
    sweep = Sweep(study_of(Unsound()), images, workspace=workspace, local=True)
    plan = sweep.plan()
    assert (plan.untimed, plan.is_timed) == ({"fit": "MemoryError: no room for it"}, False)
    if not plan.hardware.gpus:
        with pytest.raises(UserError, match=r"timing fit .* \(MemoryError: no room for it\).*--yes"):
            sweep.run()


def test_one_stage_that_cannot_be_timed_leaves_the_others_timed(toy_data, workspace):
    class Picky(Linear):
        def recipe(self, model, context):
            raise ValueError("these are not real features")

    stages = [toy_study(stage) for stage in (Picky(), Linear())]
    studies = [resolve(Sweep(study, toy_data, workspace=workspace), dry=True) for study in stages]
    picky, sound = make_plans(studies, Compute(), time_features=True)
    assert list(picky.untimed.values()) == ["ValueError: these are not real features"]
    assert sound.is_timed and sound.seconds > 0


class CountsWorkers(OnImages):
    """Its disk, which the plan takes from the timing, shows how many workers built it."""

    def build(self, problem):
        model = super().build(problem)
        model.register_buffer("ballast", problem.vectors.new_zeros((world_size() - 1) * 10**6))
        return model


@pytest.mark.slow
def test_the_workers_asked_for_are_timed_together_under_ray_train(images, workspace):
    sweep = Sweep(study_of(CountsWorkers(steps=10**6)), images, workspace=workspace)
    if sweep.plan().hardware.gpus == 1:
        pytest.skip("two workers need two GPUs, or none")
    alone, shared = (replace(sweep, workers=workers).plan() for workers in (1, 2))
    assert shared.is_timed
    assert shared.disk - alone.disk == 2 * 4 * 10**6  # a trial and a seed
