"""The wordings of common English survey scales, and the order of their levels."""

import re
from collections.abc import Collection, Mapping


def _score_phrases(groups: str, first_score: int = 1) -> dict[str, int]:
    """Return a score for each phrase. `<` separates consecutive scores, and `|` the phrases that share one."""
    return {
        phrase.strip(): score
        for score, group in enumerate(groups.split("<"), first_score)
        for phrase in group.split("|")
    }


# The positive word of each bipolar scale, and its opposites.
_POLES = {
    "agree": ("disagree",),
    "satisfied": ("dissatisfied", "unsatisfied"),
    "happy": ("unhappy",),
    "likely": ("unlikely",),
    "important": ("unimportant",),
}
# The distance from the midpoint that an adverb gives a pole.
_INTENSITIES = _score_phrases(
    "slightly | mildly | a little < somewhat | partly | partially | tend to | rather < moderately | fairly < mostly"
    " | quite < < very | strongly | highly < extremely | completely | totally | definitely | very strongly"
)
# The same for a negation of the positive word.
_NEGATIONS = {
    "not very": 2,
    "not so": 2,
    "not too": 2,
    "not": _INTENSITIES[""],
    "not at all": max(_INTENSITIES.values()),
}
_MIDPOINTS = ("neutral", "neither", "undecided", "indifferent")
_UNIPOLAR_SCALES = (
    _score_phrases(
        "never < almost never | hardly ever | very rarely < rarely | seldom < occasionally < sometimes"
        " < about half the time < fairly often < often | frequently < usually | most of the time | very often"
        " | very frequently < almost always | nearly always < always | all the time"
    ),
    _score_phrases(
        "never < yearly | annually | once a year < a few times a year | several times a year < quarterly"
        " < less than once a month | less than monthly < monthly | once a month < a few times a month"
        " | several times a month < less than once a week < weekly | once a week < a few times a week"
        " | several times a week < daily | every day | once a day < several times a day"
    ),
    _score_phrases(
        "terrible < very poor | very bad < poor | bad < below average < fair < average | ok | okay | neutral"
        " < above average < good < very good < excellent < outstanding"
    ),
)
_NON_ANSWER_REGEX = re.compile(
    r"(?:i )?(?:do ?n[o']?t|can ?n?[o']?t) (?:know|say|remember|recall).*|(?:i )?prefer not to .*"
    r"|dk|n ?/?a|not applicable|does ?n[o']?t apply|not sure|unsure|no (?:opinion|answer|response)"
    r"|not (?:answered|asked|stated)|refused|declined|skipped|unknown|other|missing|null|nan|[?.]*"
)


def normalize_phrase(key: str) -> str:
    """Return `key` in lower case, with straight apostrophes and single spaces between its words."""
    return " ".join(re.split(r"[\s_-]+", key.casefold().replace("’", "'"))).strip()


def is_non_answer(key: str) -> bool:
    """Return whether `key` declines a question, as "Don't know" does."""
    return bool(_NON_ANSWER_REGEX.fullmatch(normalize_phrase(key)))


def _score_bipolar_phrases(positive: str, negatives: Collection[str]) -> dict[str, int]:
    scores = dict.fromkeys(_MIDPOINTS, 0)
    for word, sign in [(positive, 1), *((negative, -1) for negative in negatives)]:
        for adverb, intensity in _INTENSITIES.items():
            scores[f"{adverb} {word}".strip()] = scores[f"{word} {adverb}".strip()] = sign * intensity
    for negative in negatives:
        for first, second in [(positive, negative), (negative, positive)]:
            scores |= {f"neither {first} {conjunction} {second}": 0 for conjunction in ("nor", "or")}
    return scores | {f"{negation} {positive}": -intensity for negation, intensity in _NEGATIONS.items()}


_SCALES = (*(_score_bipolar_phrases(*poles) for poles in _POLES.items()), *_UNIPOLAR_SCALES)


def score_levels(keys: Collection[str]) -> dict[str, int]:
    """Return the score of each of `keys` that is on the scale with the most of them. Synonyms have equal scores."""
    phrases = {key: normalize_phrase(key) for key in keys}
    return max(
        ({key: scale[phrase] for key, phrase in phrases.items() if phrase in scale} for scale in _SCALES), key=len
    )


def has_pole_word(key: str) -> bool:
    """Return whether `key` has a word such as "agree", and so may be a level in an unknown wording."""
    return any(word in key.casefold() for word in _POLES)


def mirror_absent_levels(levels_by_score: Mapping[int, str]) -> dict[int, str]:
    """Return the levels that make a bipolar scale symmetric, such as "Strongly disagree" if no row chose it.

    Without them, one row more or less would shift every rank.
    """
    text = " ".join(levels_by_score.values()).casefold()
    poles = [(positive, negative) for positive in _POLES for negative in _POLES[positive] if negative in text]
    unpaired_scores = [score for score in levels_by_score if -score not in levels_by_score]
    # Unpaired levels on both sides are an uneven wording, and not absent levels.
    if not poles or len({score > 0 for score in unpaired_scores}) != 1:
        return {}
    positive, negative = poles[0]
    mirrored_levels = {}
    for score in unpaired_scores:
        level = levels_by_score[score]
        word, opposite = (positive, negative) if score > 0 else (negative, positive)
        for change_case in (str.lower, str.capitalize, str.upper):
            if change_case(word) in level:
                mirrored_levels[-score] = level.replace(change_case(word), change_case(opposite))
    return mirrored_levels
