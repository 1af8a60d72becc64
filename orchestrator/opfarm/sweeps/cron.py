"""When a schedule fires: once for each time on the wall clock that its cron expression names."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from opfarm.errors import SpecError, suggest

_NICKNAMES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_FIELDS = 'Give minute, hour, day, month and weekday, in quotes: "0 2 * * *" is 02:00 every night.'


@dataclass(frozen=True)
class Cron:
    expression: str
    timezone: str

    def slots_after(self, moment: float) -> Iterator[float]:
        """A time that the clocks skip fires as they jump. One that they repeat fires the first time."""
        zone = ZoneInfo(self.timezone)
        # Given a zone, cronsim applies those rules only where neither minute nor hour starts with a star.
        for wall in CronSim(self.expression, datetime.fromtimestamp(moment, zone).replace(tzinfo=None)):
            while wall.replace(tzinfo=zone).astimezone(UTC).astimezone(zone).replace(tzinfo=None) != wall:
                wall += timedelta(minutes=1)
            if (slot := wall.replace(tzinfo=zone, fold=0).timestamp()) > moment:
                yield (moment := slot)

    def next_after(self, moment: float) -> float:
        return next(self.slots_after(moment))

    def shown(self, moment: float) -> str:
        return f"{datetime.fromtimestamp(moment, ZoneInfo(self.timezone)):%Y-%m-%d %H:%M %Z}"


def parse_cron(text: str) -> str:
    expression = _NICKNAMES.get(text.strip().lower(), " ".join(text.split()))
    if len(expression.split()) != 5:
        raise SpecError(f"The cron expression {text!r} does not have five fields.", _FIELDS)
    try:
        next(CronSim(expression, datetime(2024, 1, 1)))
    except (CronSimError, ValueError) as error:
        raise SpecError(f"{text!r} is not a cron expression: {str(error).lower()}.", _FIELDS) from None
    except StopIteration:
        raise SpecError(f"The cron expression {text!r} never fires.", _FIELDS) from None
    return expression


def parse_timezone(text: str) -> str:
    zones = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    if text.lower() in zones:
        return zones[text.lower()]
    cities = [zone for key, zone in zones.items() if key.endswith("/" + text.lower().replace(" ", "_"))]
    otherwise = "Give an IANA name, such as Europe/Berlin or UTC."
    hint = suggest(min(cities, default=text), zones.values(), otherwise)
    raise SpecError(f"There is no time zone {text!r}.", hint)
