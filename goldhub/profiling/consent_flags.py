"""Recognition of consent, suppression and deceased flags by their column names."""

import re
from dataclasses import dataclass
from functools import lru_cache

from goldhub.common.unicode_folding import fold_text
from goldhub.model.flag_values import FALSE_VALUES, TRUE_VALUES
from goldhub.profiling.column_names import split_words

_CHANNELS = {
    "email": r"e ?mail(s|ing|able)?",
    "post": r"(direct )?mail(s|ing|ings|able)?|post(al)?|letters?",
    "phone": r"(tele)?phone|call(s|ing|able)?|telemarketing|dnc|tps",
    "sms": r"sms|texts?",
}
_ACTIVITY = rf"({'|'.join(_CHANNELS.values())}|contact|marketing|market|solicit\w*|fax|share|sell|track|newsletters?)"
_ALIVE = r"(is )?(alive|living)$"
_DECEASED = r"deceased|dead$|death (flag|ind|indicator)|is dead|died|verstorben|decede|overleden|fallecido"
_SUPPRESSION = (
    rf"opt(ed)? ?out|unsub(scribed?|scription)?|suppress(ed|ion)?|do ?not ?\w+|don ?t {_ACTIVITY}|no {_ACTIVITY}"
    r"|dn[cmes]|tps|black ?list(ed)?|block ?list(ed)?|gone ?away|werbe(sperre|verbot|widerspruch)|abgemeldet"
    r"|(no|not|without) (consent|permission|opt ?in)|(consent|permission) (withdrawn|revoked|refused|denied)"
    rf"|(withdrawn|revoked) consent|(stop|exclude|exclude from|block) {_ACTIVITY}|{_ACTIVITY} (blocked|excluded|stop)"
)
_CONSENT = (
    r"opt(ed)? ?in|consent(ed|s)?|subscribed|contactable|(e ?)?mailable|marketable|\w*einwilligung|consentement"
    rf"|consentimiento|toestemming|(ok|okay|permission|consent|agreed?s?) to \w+|(newsletter|marketing|gdpr)$"
    rf"|(allows?|accepts?|can|may|wants|receives?|send) {_ACTIVITY}"
    rf"|{_ACTIVITY} (ok|allowed|permission|permitted|subscriber|subscription)"
)
_FILLER_WORDS = {"is", "has", "of", "to", "for", "by", "flag", "flg", "ind", "indicator", "yn", "status", "c", "given"}
# A column with one of these words describes a flag and is not one.
_DETAIL_WORDS = {
    *("date", "dt", "at", "on", "time", "timestamp", "year", "datum", "source", "reason", "method", "version", "id"),
    *("url", "link", "token", "ip", "count", "name", "notes", "address"),
}
# Values that restrict whatever the polarity of their column.
_RESTRICTIVE_STATES = (
    r"opt(ed)?[-_ ]?out|out|unsub(scribed?)?|not[-_ ](subscribed|opted[-_ ]in|given|granted|allowed)|no[-_ ]consent"
    r"|withdrawn|revoked|refused|denied|declined|suppressed|blocked|dnc|do[-_ ]?not[-_ ]?\w+|stop|deceased|dead"
)


@dataclass(frozen=True)
class FlagType:
    topic: str  # equal for columns that answer the same question, such as email_opt_in and do_not_email
    restrictive_value: bool

    @property
    def restrictive_pattern(self) -> str:
        """A regular expression for the values that withhold consent or report a death, to be matched without case."""
        values = sorted(TRUE_VALUES if self.restrictive_value else FALSE_VALUES)
        return "|".join([*map(re.escape, values), _RESTRICTIVE_STATES])


@lru_cache(4096)
def find_flag_type(column_name: str) -> FlagType | None:
    """Return the type of the consent, suppression or deceased flag that `column_name` names, or None."""
    words = [fold_text(word) for word in split_words(column_name)]
    if _DETAIL_WORDS.intersection(words):
        return None
    name = " ".join(words)
    for pattern, restrictive_value in ((_DECEASED, True), (_ALIVE, False)):
        if re.search(rf"\b({pattern})\b", name):
            return FlagType(_find_topic(re.sub(pattern, "deceased", name), ""), restrictive_value)
    for pattern, restrictive_value in ((_SUPPRESSION, True), (_CONSENT, False)):
        # Names without separators, such as EMAILOPTIN, start with the channel.
        if match := re.search(rf"\b{_ACTIVITY}?({pattern})\b", name):
            return FlagType(_find_topic(name, match[0]), restrictive_value)
    return None


def _find_topic(name: str, flag_phrase: str) -> str:
    """Return the channels and purposes in `name`, without the words that only give the flag's polarity."""
    phrase_words = [match[0] for match in re.finditer(_ACTIVITY, flag_phrase)]
    topic = " ".join([name.replace(flag_phrase, " ") if flag_phrase else name, *phrase_words])
    if not phrase_words and (verb := re.fullmatch(r"(do ?not|\w+ to) ?(\w+)", flag_phrase)):
        topic += f" {verb[2]}"
    for channel, pattern in _CHANNELS.items():
        topic = re.sub(rf"\b({pattern})\b", channel, topic)
    return " ".join(sorted(set(topic.split()) - _FILLER_WORDS))
