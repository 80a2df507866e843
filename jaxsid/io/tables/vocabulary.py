"""The words by which people name a column's part."""

import re
from functools import partial

_words = partial(re.compile, flags=re.IGNORECASE)

TIME = re.compile(
    r"t(?: ?[(\[/].*|[_ ](?:[mun]?s|sec|min|h|d|days?))?"
    r"|(?i:(?:elapsed.?)?(?:time|zeit|temps|tiempo|tempo|tijd|время|时间|時間)(?:s|stamp)?\d*"
    r"(?![^\W_]).*)"
)
# These are the time only if they run one way: T may be a temperature.
PERHAPS_TIME = _words(
    r"(?:ts?|(?-i:t\d+)|tau|(?:\w+[ _])?time|datetime|elapsed|epoch|age|generation|step|frame|[mu]s"
    r"|millis|micros|jahr|tag|doy"
    r"|(?:date|year|yr|month|week|day|hour|hr|minute|min|(?:milli)?second|sec)s?)(?:[ _(\[/].*)?"
)
DATE = _words(r"(?:date|datum|fecha)(?:[ _/]?time)?(?:[ _(\[].*)?|time[ _]?stamp")
# The parts of a date that is spread over several columns.
DATE_PARTS = {
    "year": _words(r"year|yr|yyyy|jahr"),
    "month": _words(r"month|mon?|monat"),
    "week": _words(r"week|wk|kw|woche"),
    "day": _words(r"day|dd|dy|tag|doy|day.of.year"),
    "hour": _words(r"hours?|hr|hh|stunde"),
    "minute": _words(r"minutes?|mins?|mn"),
    "second": _words(r"seconds?|secs?|ss|sekunde"),
}
RUN = _words(
    r"(?:run|trial|experiment|exp|trajectory|traj|replicate|rep|treatment|series|batch|subject"
    r"|episode|patient)(?:[ _.]?(?:id|no\.?|nr\.?|#|number|index|label|name))?|(?-i:id|ID)"
)
# A label of runs that may also come and go within one record, and is then a measurement.
CONDITION = _words(r"treatment")
# In a table with one column of values, these say what each value is of.
VARIABLE = _words(
    r"(?:variable|var|key|species|compartment|sensor|channel|signal|quantity|measure"
    r"|parameter)(?:[ _]?(?:name|id))?"
)
# More words do so beside a column that is called value.
VARIABLE_OF_VALUE = _words(rf"{VARIABLE.pattern}|series|name|state|type")
# What programs call the row numbers that they add.
ROW_NUMBERS = re.compile(r"|X|\.\.\.1|Unnamed: [\d.]+|level_0")
COUNTER = _words(
    r"#|index|idx|row|record|no\.|nr\.?|(?-i:id|ID|No)"
    r"|(?:sample|point|scan)(?: ?(?:no\.?|#|number))?"
)
ERROR_BAR = _words(
    r"[ _.(]*(?<![^\W_])(?:sd|std|stdev|se|sem|stderr|err|error|sigma|unc)(?![^\W_])[ _.)]*"
)
UNIT = re.compile(
    r"[(\[].*[)\]]|.*[/%°].*|-|[kmcµun]?(?:s|m|g|l|L|V|A|N|W|Pa|Hz|mol|M|bar)|K|h|d|sec|min|rad"
    r"|deg ?[CF]?|pp[mb]|(?i:(?:second|minute|hour|day|year|unit|count|volt|amp)s|volt)"
)
SUMMARY = _words(r"(?:grand )?(?:totals?|sum|summe|gesamt|mean|average|median|sd|std|min|max):?")
PROSE = _words(r"\b(?:of|the|by|and|for|from|with|data|every|results|in \w+s)\b")


def names_time(name: str) -> bool:
    """Whether a column of this name may be the time."""
    return bool(TIME.fullmatch(name) or PERHAPS_TIME.fullmatch(name))
