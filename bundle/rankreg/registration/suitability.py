"""Whether a model should be used on some scans, and what its user should be told."""

from collections.abc import Sequence

from rankreg.networks import BaseNet
from rankreg.preprocessing.scan import Scan

NOT_USED = "the model was not used"
ONE_PATIENT = f"{NOT_USED}: it was trained on different people, and these scans are of one patient"


def objection(network: BaseNet, scans: Sequence[Scan], refine: bool) -> str | None:
    """Why the scans are better registered with no model. A weak network still runs if it is asked for alone."""
    record = network.record
    if unlike := next(filter(None, map(record.differences, scans)), None):
        return f"{NOT_USED}: these scans differ from those it was trained on in {' and '.join(unlike)}"
    if record.learnt_nothing and refine:
        return f"{NOT_USED}: {_no_gain(network)}"
    return None


def cautions(network: BaseNet) -> tuple[str, ...]:
    """For a network that is used."""
    notes = []
    if not network.record.finished:
        notes.append("the model's training has not finished; give its command again to go on")
    if network.record.learnt_nothing:
        notes.append(f"the model is of no help: {_no_gain(network)}")
    return tuple(notes)


def _no_gain(network: BaseNet) -> str:
    record = network.record
    scores = f"{record.metric} {record.with_model:.3f}, against {record.without_model:.3f}"
    unfinished = "" if record.finished else ", and its training has not finished"
    return f"in validation it did no better than no model ({scores}){unfinished}"
