"""The rules, a family to a file; their names; and the way from users' rules to ours."""

from typing import Any

from senn_fast._heads.cumulative import Cumulative
from senn_fast._inputs import tasks
from senn_fast._inputs.not_stored import NotStoredError
from senn_fast._search.versions import saved_search
from senn_fast.conformal.rules.auto import Auto
from senn_fast.conformal.rules.base import ConceptScore, LabelRule, LabelScore, Rule
from senn_fast.conformal.rules.concepts import ConceptRule, Joint, PerConcept, Recall
from senn_fast.conformal.rules.custom import CustomLabelRule, CustomScore, is_custom
from senn_fast.conformal.rules.exclusive import Exclusive
from senn_fast.conformal.rules.gate import Gate
from senn_fast.conformal.rules.interval import Interval
from senn_fast.conformal.rules.logit_gap import LogitGap
from senn_fast.conformal.rules.ordinal import Ordinal
from senn_fast.conformal.rules.outputs import MultiLabel, Regression
from senn_fast.conformal.rules.radius import Radius
from senn_fast.conformal.rules.softmax import APS, LAC, RAPS, SAPS, Naive, NonEmptyLAC
from senn_fast.conformal.rules.three_way import ThreeWay
from senn_fast.conformal.rules.unsenn import Prototype, Transfer
from senn_fast.conformal.rules.weighted_l1 import WeightedL1

LABEL_RULES: dict[str, type[LabelRule]] = {
    rule._name: rule
    for rule in (
        Auto,
        Radius,
        NonEmptyLAC,
        LAC,
        APS,
        RAPS,
        SAPS,
        LogitGap,
        Naive,
        Transfer,
        Prototype,
    )
}

CONCEPT_RULES: dict[str, type[ConceptRule]] = {
    rule._name: rule
    for rule in (Recall, Joint, PerConcept, Exclusive, WeightedL1, ThreeWay, Interval)
}

_OUTPUT_RULES: dict[str, type[LabelRule]] = {x._name: x for x in (MultiLabel, Regression)}


def label_rule(given: Any) -> LabelRule:
    """Return the rule that a name, one of our rules or a user's score stands for."""
    score = _checked(given, "label_rule", LabelScore, LABEL_RULES)
    return CustomLabelRule(CustomScore(score, "label")) if is_custom(score) else score


def for_task(rule: LabelRule, task: str, by_label: bool) -> LabelRule:
    """Return the rule that serves a task. ``by_label``: whether each label has its own level."""
    if task == tasks.CLASSIFICATION:
        return rule
    if task == tasks.ORDINAL:
        return Ordinal(rule)
    if rule != Auto():
        raise ValueError(
            f"label_rule={rule._public!r} compares a row's labels to choose one, which "
            f"task={task!r} does not. Leave it out"
        )
    return Regression() if task == tasks.REGRESSION else MultiLabel(by_label=by_label)


def concept_rule(given: Any) -> ConceptRule:
    """Likewise. A user's score has the guarantee of the rule that it subclasses, or of recall."""
    score = _checked(given, "concept_rule", ConceptScore, CONCEPT_RULES)
    if not is_custom(score):
        return score
    return _with_custom(score if isinstance(score, ConceptRule) else Recall(), score)


def _with_custom(guarantee: ConceptRule, score: ConceptScore) -> ConceptRule:
    if guarantee._why_no_scores:
        raise TypeError(guarantee._why_no_scores)
    return guarantee._replaced(_custom=CustomScore(score, "concept"), _is_random=True)


def _checked(rule: Any, name: str, base: type, rules: dict[str, Any]) -> Any:
    if isinstance(rule, base):
        return rule
    if isinstance(rule, type) and issubclass(rule, base):
        raise TypeError(f"{name} must be an instance, not a class: pass {rule.__name__}()")
    if not isinstance(rule, str) or rule not in rules:
        listed = ", ".join(map(repr, rules))
        raise ValueError(f"{name} must be one of {listed}, or a {base.__name__}; got {rule!r}")
    return rules[rule]()


def saved_concept_rule(settings: dict[str, Any], given: Any) -> ConceptRule:
    """Return the rule of a saved target, with the user's own score if that was passed back."""
    rule = CONCEPT_RULES[settings["rule"]["name"]](**settings["rule"]["options"])
    if "custom" in settings:
        return _with_custom(
            rule, _passed_back(given, ConceptScore, "concept_rule", settings["custom"])
        )
    _check_is_stored(given, rule, "concept_rule")
    return rule


def saved_label_rule(settings: dict[str, Any], given: Any) -> LabelRule:
    name, options = settings["rule"]["name"], settings["rule"]["options"]
    gate = settings.get("gate")
    argument = "score" if gate else "label_rule"
    rule: LabelRule
    if name == CustomLabelRule._name:
        rule = CustomLabelRule(
            CustomScore(_passed_back(given, LabelScore, argument, options["class"]), "label")
        )
    elif name in _OUTPUT_RULES:
        rule = _OUTPUT_RULES[name](**options)
        for_task(label_rule(given or Auto._name), name, by_label=False)
    else:
        rule = LABEL_RULES[name](**options)
        if not (gate and gate["by_probability"] and given == "probability"):
            _check_is_stored(given, rule, argument)
    if settings["search"]:
        rule = rule._with_search(saved_search(settings["search"]))
    if ordinal := settings.get("ordinal"):
        reading = ordinal["cumulative"]
        rule = Ordinal(rule, cumulative=Cumulative(*reading) if reading else None)
    return Gate(rule, **gate) if gate else rule


def _passed_back(given: Any, base: type, argument: str, name: str) -> Any:
    if not isinstance(given, base):
        what = f"the calibration's {argument} is your own {name}"
        raise NotStoredError(what, argument, f"{name.rpartition('.')[2]}(...)")
    return given


def _check_is_stored(given: Any, stored: Rule, argument: str) -> None:
    """One of our own rules may be passed back too, with any ``"auto"`` still in it."""
    if given is None or given == stored._name:
        return
    if given in (Auto._name, Auto()) and isinstance(stored, Auto._choices):
        return
    if isinstance(given, Rule) and not is_custom(given) and given._name == stored._name:
        options = stored._options()
        if all(x == "auto" or x == options.get(name) for name, x in given._options().items()):
            return
    raise ValueError(
        f"the calibration's {argument} is {stored!r}, not {given!r}. Leave out {argument}=, or "
        "calibrate again"
    )
