"""The search, replayed on timings that record_timings.py took on a real GPU."""

import itertools
import json
import random
import statistics
import time
import tomllib
from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace

import numpy
import pytest
from conftest import DATA, WORKLOADS
from records import PROBLEM
from replayed_search import SHAPES, Replay, launches_of, search

from ktool.build.narrowing import winners_of
from ktool.errors import InputError
from ktool.model.variants import format_values
from ktool.store.store import Store
from ktool.tune.search.budget import UNLIMITED, Budget
from ktool.tune.search.candidate_queue import CandidateQueue
from ktool.tune.search.gaussian_process import predict
from ktool.tune.search.proposer import ConfigProposer
from ktool.tune.search.race import FUNCTION_ENTRANTS, race
from ktool.tune.search.search import reusable_winner
from ktool.tune.trials import Trial

RECORDED = [list(configs.values()) for configs in SHAPES.values()]


def best_of(samples):
    return min(range(len(samples)), key=lambda index: statistics.median(samples[index]))


@pytest.mark.parametrize("samples", RECORDED, ids=SHAPES)
def test_the_race_finds_the_best_with_a_fraction_of_the_timings(samples):
    medians = [statistics.median(times) for times in samples]
    for start in range(0, 60, 5):
        replay = Replay(samples, start)
        winner, timings = race(replay.time(range(len(samples)), 3), replay.time)
        assert medians[winner] <= 1.015 * min(medians)
        assert len(timings[winner].samples) == 30
        assert replay.launches < 0.25 * sum(map(len, samples))


def test_a_functions_race_among_many_near_ties_is_short_and_finds_the_best():
    for recorded in json.loads((DATA / "moe_wide_timings.json").read_text())["microseconds"].values():
        samples = list(recorded.values())
        means = list(map(statistics.fmean, samples))
        for start in range(6):
            replay = Replay(samples, start)
            first = replay.time(range(len(samples)), 2)
            winner, _ = race(first, replay.time, baseline=0, entrants=FUNCTION_ENTRANTS)
            assert means[winner] <= 1.01 * min(means)
            assert replay.launches - 2 * len(samples) <= 25 * 6 + 9 * 30


def raced(samples, incumbent=None):
    replay = Replay(samples)
    return race(replay.time(range(len(samples)), 3), replay.time, incumbent)[0]


def test_a_near_tie_goes_to_the_config_declared_first():
    times = RECORDED[0][best_of(RECORDED[0])]
    faster = {share: [time * share for time in times] for share in (0.998, 0.97)}
    assert (raced([times, faster[0.998]]), raced([faster[0.998], times])) == (0, 0)
    assert raced([times, faster[0.97]]) == 1


def test_a_stored_winner_stays_unless_it_is_beaten_by_more_than_the_noise():
    times = RECORDED[0][best_of(RECORDED[0])]
    assert raced([[time * 0.993 for time in times], times], incumbent=1) == 1
    assert raced([[time * 0.95 for time in times], times], incumbent=1) == 0


def test_one_disturbed_sample_does_not_drop_the_best():
    assert raced([[20.0] * 60, [500.0, 500.0] + [10.0] * 58]) == 1


def test_a_search_is_stored_and_settled(tmp_path):
    samples = RECORDED[0]
    result, _ = search(tmp_path, samples)
    assert (result.winner.config, result.winner.checked) == ({"BLOCK": best_of(samples)}, "agreement")
    assert reusable_winner(Store(tmp_path), launches_of(samples)) == result.winner
    assert reusable_winner(Store(tmp_path), launches_of(samples[:-1])) is None


def test_a_forced_search_keeps_the_stored_winner_on_a_tie(tmp_path):
    search(tmp_path, [[11.0], [10.0]])
    assert search(tmp_path, [[10.0], [10.02]], force=True)[0].winner.config == {"BLOCK": 1}
    assert len(list(Store(tmp_path).winners("add"))) == 1


def test_a_winner_must_be_right_on_every_launch_of_its_key(tmp_path):
    best = best_of(RECORDED[0])
    result, _ = search(tmp_path, RECORDED[0], count=2, wrong=[(1, best)])
    assert result.winner.config != {"BLOCK": best}
    assert result.rejected == [{"config": {"BLOCK": best}, "reason": "at n=1024, wrong", "stage": "trial"}]


def test_a_config_that_fails_in_a_later_round_is_dropped(tmp_path):
    result, _ = search(tmp_path, [[10.0], [10.5], [50.0]], fails_later=0)
    assert (result.winner.config, result.rejected[0]["reason"]) == ({"BLOCK": 1}, "fault: now and then")


def test_no_winner_is_stored_when_every_config_is_wrong(tmp_path):
    result, _ = search(tmp_path, [[1.0], [2.0]], wrong=[(0, 0), (0, 1)])
    assert (result.winner, list(Store(tmp_path).winners("add"))) == (None, [])
    assert "every config was rejected" in result.error


@pytest.mark.parametrize(("damage", "resumed"), [(None, 30), (b"not a database" * 99, 0)])
def test_an_interrupted_search_resumes(tmp_path, damage, resumed):
    samples = RECORDED[0]
    with pytest.raises(KeyboardInterrupt):
        search(tmp_path, samples, stop_after=30)
    if damage:
        for path in (tmp_path / "work").iterdir():
            path.unlink()
        (tmp_path / "work" / "cache.db").write_bytes(damage)
    result, replay = search(tmp_path, samples)
    assert replay.checked == list(range(resumed, len(samples)))
    assert result.winner.config == {"BLOCK": best_of(samples)}


def test_a_spent_budget_gives_a_checked_winner_that_a_later_search_improves_on(tmp_path):
    samples = RECORDED[0]
    partial, replay = search(tmp_path, samples, budget=Budget(time.monotonic()))
    assert (len(replay.checked), partial.winner.checked) == (3, "agreement")
    assert reusable_winner(Store(tmp_path), launches_of(samples)) is None
    whole, replay = search(tmp_path, samples)
    assert (len(replay.checked), whole.winner.config) == (len(samples) - 3, {"BLOCK": best_of(samples)})


def test_the_progress_leaves_out_configs_that_a_budget_skipped(tmp_path):
    _, replay = search(tmp_path, [[10.0]] * 100, budget=Budget(share=0.1))
    assert (replay.steps_done, replay.steps_expected) == (10, 10)


def test_a_config_with_two_speeds_is_judged_by_both():
    assert raced([[87.0, 87.0, 100.0] * 20, [89.0] * 60]) == 1


def test_configs_with_one_binary_and_grid_share_a_trial(tmp_path):
    samples = [[20.0], [12.0], [10.0], [10.0], [10.0], [15.0]]
    space = {"grids": [(4,)] * 4 + [(8,), None]}
    result, replay = search(tmp_path, samples, space=space, same_code={3: 2, 4: 2, 5: 2})
    assert (replay.checked, result.winner.config) == ([0, 1, 2, 4, 5], {"BLOCK": 2})
    assert {trial["config"]["BLOCK"]: trial["time_us"] for trial in result.winner.trials}[3] == 10


def test_one_binary_is_run_twice_before_it_counts_as_agreeing(tmp_path):
    result, replay = search(tmp_path, [[10.0]] * 4, space={"grids": [(4,)] * 4}, same_code=dict.fromkeys(range(4), 0))
    assert (replay.checked, result.winner.checked) == ([0, 1], "agreement")


@pytest.fixture(scope="module")
def wide():
    """The 960 configs, and their samples at each size."""
    values = tomllib.loads((WORKLOADS / "matmul_wide.toml").read_text())["kernel"][0]["configs"]
    configs = [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]
    recorded = json.loads((DATA / "matmul_wide_timings.json").read_text())["microseconds"].values()
    return configs, [[samples.get(format_values(config), []) for config in configs] for samples in recorded]


@pytest.mark.long
def test_a_tenth_of_a_large_space_nearly_always_comes_within_three_percent(tmp_path, wide):
    """The order of the list decides where a search starts, so each size is searched in six orders."""
    losses = []
    for size, seed in itertools.product(wide[1], range(6)):
        configs, samples = zip(*random.Random(seed).sample(list(zip(wide[0], size, strict=True)), 960), strict=True)
        folder, budget = tmp_path / str(len(losses)), Budget.from_now("10%")
        result, replay = search(folder, samples, budget=budget, space={"configs": configs})
        assert (len(replay.compiled), result.winner.search) == (96, "")
        best = min(statistics.fmean(times) for times in samples if times)
        losses.append(statistics.fmean(samples[configs.index(result.winner.config)]) / best - 1)
    assert sum(loss > 0.03 for loss in losses) <= 3
    assert statistics.fmean(losses) < 0.01


def test_a_budgeted_search_starts_from_the_winner_of_the_nearest_size(tmp_path):
    def tune(n, best, budget=UNLIMITED):
        samples = [[10.0 if index == best else 20.0] for index in range(100)]
        return search(tmp_path, samples, budget=budget, space={"problem": replace(PROBLEM, tuning_key={"n": n})})

    tune(64, best=11)
    tune(2048, best=77)
    result, replay = tune(1024, best=77, budget=Budget(share=0.03))
    assert (replay.checked[:2], result.winner.config) == ([77, 11], {"BLOCK": 77})


def test_a_spent_budget_still_tries_the_winner_of_the_nearest_other_size(tmp_path):
    def tune(n, best, budget=UNLIMITED):
        samples, problem = [[10.0 if i == best else 20.0] for i in range(100)], replace(PROBLEM, tuning_key={"n": n})
        return search(tmp_path, samples, budget=budget, space={"problem": problem})[0].winner.config

    tune(2048, best=77)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ktool.tune.search.search._QUORUM", 1)  # as with a reference
        tune(1024, best=5)
        assert tune(1024, best=77, budget=Budget(time.monotonic())) == {"BLOCK": 77}


@pytest.mark.long
def test_what_other_sizes_showed_brings_a_small_budget_closer_to_the_best(tmp_path, wide):
    configs, sizes = wide

    def loss(folder, number, share):
        space = {"configs": configs, "problem": replace(PROBLEM, tuning_key={"n": number + 1})}
        winner = search(folder, sizes[number], budget=Budget(share=share), space=space)[0].winner
        best = min(statistics.fmean(times) for times in sizes[number] if times)
        return statistics.fmean(sizes[number][configs.index(winner.config)]) / best - 1

    alone = [loss(tmp_path / str(number), number, 0.05) for number in (2, 3)]
    loss(tmp_path / "shared", 0, 0.1)
    informed = [loss(tmp_path / "shared", number, 0.05) for number in (2, 3)]
    assert statistics.fmean(informed) < statistics.fmean(alone)


def test_while_the_compilers_are_busy_a_search_on_the_clock_tries_what_another_size_has_built():
    class Busy(Replay):
        def submit(self, tasks, rank=0):
            return [Replay.submit(self, [task])[0] if self.has_built(task) else Future() for task in tasks]

    plan, pool = launches_of([[1.0]] * 100)[0].plan, Busy([[1.0]] * 100)
    pool.compiled = set(range(40, 60))
    proposer = ConfigProposer(plan.configs, other_sizes=[{index: 100.0 - index for index in range(30, 60)}])
    state = SimpleNamespace(times=dict, can_stop=lambda: False)
    candidate_queue = CandidateQueue(plan.candidates, pool, lambda indices: None)
    arrivals = candidate_queue.within(Budget.from_now("1h"), range(100), proposer, state)
    assert {index for index, _ in itertools.islice(arrivals, 20)} == pool.compiled


def test_no_winner_is_slower_than_the_baseline_which_runs_in_every_round():
    times, rounds = {0: 100.0, 1: 100.5, 2: 300.0}, []

    def measure(indices, repeats):
        rounds.append(indices)
        return {index: [times[index]] * repeats for index in indices}

    first = {index: [time] * 2 for index, time in times.items()}
    assert (race(first, measure, incumbent=1)[0], race(first, measure, incumbent=1, baseline=0)[0]) == (1, 0)
    assert race(first, measure, baseline=2)[0] == 0
    assert rounds[-2:] == [[0, 1, 2]] * 2


def test_a_budget_is_a_time_or_a_share_or_both():
    assert Budget.from_now("12.5%") == Budget(None, 0.125)
    both = Budget.from_now("10 %, 1h")
    assert (both.allowance(960), 3000 < both.seconds_left <= 3600) == (96, True)
    for text in ("0%", "101%", "%", "60", "1s,2s", "5%,6%", "60s,"):
        with pytest.raises(InputError):
            Budget.from_now(text)


def test_copies_of_a_trial_do_not_outvote_real_runs_that_disagree(tmp_path, monkeypatch):
    def differs_each_time(self, index, name, groups):
        return Trial(group=name, differences=dict.fromkeys(groups, "`out` differs"))

    monkeypatch.setattr(Replay, "check", differs_each_time)
    result, _ = search(tmp_path, [[10.0]] * 4, space={"grids": [(4,)] * 4}, same_code=dict.fromkeys(range(4), 0))
    assert (result.winner, result.error[:28]) == (None, "no majority of its 4 configs")


def test_winners_only_keeps_every_config_where_serving_has_no_winner(tmp_path):
    samples, tuned, other = [[2.0], [1.0]], *(replace(PROBLEM, constants={"D": size}) for size in (64, 128))
    search(tmp_path, samples, space={"problem": tuned})
    plans = (winners_of(launches_of(samples, problem=problem)[0][0], Store(tmp_path)) for problem in (tuned, other))
    assert [(len(plan.candidates), "no winner" in plan.note) for plan in plans] == [(1, False), (2, True)]


def test_the_gaussian_process_gives_what_its_formula_does():
    """The expected values are scikit-learn's, with Matern(2.5, nu=2.5), alpha=0.02 and normalize_y."""
    known = numpy.array([[-1, 0], [0.5, 1], [1, -1]])
    mean, deviation = predict(known, [0.2, 1.0, 0.6], numpy.array([[0, 0], [1, -1]]))
    assert [*mean, *deviation] == pytest.approx([0.553627, 0.601788, 0.081497, 0.045393], abs=1e-6)
