from opfarm.access.tokens import Caller
from opfarm.fleet.device import Device
from opfarm.web.api.private_fields import conceal
from tests.sweeps.folders import DEVICES

SECRETS = {"key_file": "/keys/rb3", "password_env": "PW", "work_dir": "/data/w", "power_cycle": ["pdu", "3"]}


class Renamed(Device):
    pass


def test_only_an_admin_sees_a_devices_secrets_whatever_its_class_is_called(sqlite_store):
    device = Renamed(**DEVICES[0].model_dump() | SECRETS)

    (admins,), (users,) = (conceal([device], sqlite_store, Caller("ada", role)) for role in ("admin", "user"))

    assert admins == device
    assert [getattr(users, name) for name in SECRETS] == [None, None, None, []]
