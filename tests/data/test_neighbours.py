import math

import pytest
import torch

from authgr.data.neighbours import Neighbours

PAIRS = {"flu": {"cdc.gov": 8, "who.int": 2}, "cold": {"nhs.uk": 3}, "tax": {"irs.gov": 1}}
ANGLES = {"flu": 0.0, "cold": 0.3, "tax": 1.2, "fever": 0.1}


def embed(texts):
    return torch.tensor([[math.cos(ANGLES[text]), math.sin(ANGLES[text])] for text in texts])


def say(first, second):
    return math.exp(10 * math.cos(ANGLES[first] - ANGLES[second]))


def test_a_vote_weighs_neighbours_by_nearness_and_their_hosts_by_clicks():
    [vote] = Neighbours(PAIRS, embed).votes(["fever"])
    assert vote["who.int"] == pytest.approx(vote["cdc.gov"] / 4)
    ratio = say("fever", "cold") / say("fever", "flu")
    assert vote["nhs.uk"] / vote["cdc.gov"] == pytest.approx(ratio, rel=1e-4)


def test_smoothing_keeps_a_querys_weight_and_gives_it_no_vote_of_its_own():
    smoothed = dict(Neighbours(PAIRS, embed).smoothed(0.25))
    assert [sum(hosts.values()) for hosts in smoothed.values()] == pytest.approx([10, 3, 1])
    near = say("flu", "cold") / (say("flu", "cold") + say("flu", "tax"))
    expected = {"cdc.gov": 6, "who.int": 1.5, "nhs.uk": 2.5 * near, "irs.gov": 2.5 * (1 - near)}
    assert smoothed["flu"] == pytest.approx(expected, abs=1e-5)
