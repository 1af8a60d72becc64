import socket
from contextlib import closing

import pytest

from opfarm.service.listening import Listening
from tests.serving import write_certificate


@pytest.mark.parametrize(
    ("address", "listed", "name"),
    [
        ("0.0.0.0", ["*.example.com", "farm.example.com"], "farm.example.com"),
        ("0.0.0.0", ["farm.example.com", socket.gethostname()], socket.gethostname()),
        ("0.0.0.0", ["*.example.com"], socket.gethostname()),
        ("192.0.2.7", ["farm.example.com"], "farm.example.com"),
        ("127.0.0.1", ["farm.example.com", "localhost"], "localhost"),
        ("127.0.0.1", ["farm.example.com"], "127.0.0.1"),
        ("127.0.0.1", [], "127.0.0.1"),
    ],
)
def test_the_url_has_a_name_that_the_certificate_lists_where_that_can_reach_it(
    tmp_path, address, listed, name
):
    listening = Listening(address, 0, *write_certificate(tmp_path, listed))

    with closing(socket.create_server(("127.0.0.1", 0))) as listener:
        assert listening.url(listener) == f"https://{name}:{listener.getsockname()[1]}"
    assert {name, address} <= set(listening.names)
