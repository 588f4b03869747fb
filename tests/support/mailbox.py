"""An SMTP server on loopback."""

import email
import email.policy

import pytest
from aiosmtpd.controller import Controller

from testkit.servers import find_free_port


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def read_texts(self):
        return [message.get_body(("plain",)).get_content() for message in self]


@pytest.fixture
def mailbox():
    controller = Controller(mailbox := Mailbox(), hostname="127.0.0.1", port=find_free_port())
    controller.start()
    mailbox.url = f"mailto://127.0.0.1:{controller.port}?from=plantmap@example.com&to=shift@example.com"
    yield mailbox
    controller.stop()
