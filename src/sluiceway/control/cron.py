"""When a schedule's slots are. The daylight-saving rules are those of Debian's cron, which cronsim follows."""

import os
import time
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from sluiceway.kernel.errors import Refusal, did_you_mean

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LONGEST = 1000
_FORM = "Write minute, hour, day of month, month and day of week in quotes, such as '30 9 * * MON-FRI', or @daily."


class Cron(NamedTuple):
    expression: str
    zone: str

    def after(self, moment: float) -> float | None:
        """The first slot that is later than the moment. There is none if fifty years have none."""
        slots = CronSim(self.expression, datetime.fromtimestamp(moment, ZoneInfo(self.zone)))
        # In the hour that is repeated, cronsim offers a slot of the first time round, which is past.
        return next((slot.timestamp() for slot in slots if slot.timestamp() > moment), None)

    def local(self, moment: float) -> str:
        return datetime.fromtimestamp(moment, ZoneInfo(self.zone)).strftime("%a %Y-%m-%d %H:%M %Z")


def read_cron(written: str, zone: str | None, env: Mapping[str, str]) -> Cron:
    """With no `zone`, it is that of this machine. Raises a Refusal."""
    return Cron(read_expression(written), _zone(zone or _local_zone(env)))


def read_expression(written: str) -> str:
    expression = " ".join(fields := _MACROS.get(written.strip().lower(), written).split())
    try:
        # A sixth field is seconds to some programs and the year to others.
        if len(fields) != 5 or len(written) > _LONGEST:
            raise CronSimError("it must have five short fields")
        if Cron(expression, "UTC").after(time.time()) is None:
            raise CronSimError("no such day ever comes")
    except CronSimError as error:
        message = f"`{written[:80]}` is not a schedule: {str(error).lower()}. {_FORM}"
        raise Refusal.of("cron_invalid", message) from None
    return expression


def _zone(name: str) -> str:
    known = {zone.lower(): zone for zone in available_timezones()}
    if found := known.get(name.strip().lower()):
        return found
    cities = [zone for zone in known.values() if zone.lower().endswith("/" + name.lower().replace(" ", "_"))]
    hint = f" Did you mean `{min(cities)}`?" if cities else ""
    if not hint and "/" in name:  # The zone that is spelt most like UTC+2 lies west of Greenwich.
        hint = did_you_mean(name[:80], known.values())
    raise Refusal.of("zone_unknown", f"`{name[:80]}` is no time zone.{hint} Give --tz a name such as Europe/Paris.")


def _local_zone(env: Mapping[str, str]) -> str:
    named = env.get("TZ", "").removeprefix(":") or "/etc/localtime"
    if not named.startswith("/"):
        return named
    _, _, found = os.path.realpath(named).rpartition("/zoneinfo")
    if found and not os.path.exists(found):
        return found.partition("/")[2]
    if not time.timezone and not time.daylight:
        return "UTC"
    raise Refusal.of("zone_unknown", "this machine's time zone has no name. Give --tz one, such as Europe/Paris.")
