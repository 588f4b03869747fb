"""Real servers on loopback. Each runs in its own process, so that a test can kill it."""

import datetime
import getpass
import ipaddress
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from testkit.waiting import wait_until

DIRECTORY = Path(__file__).parent
NODE_MODULES = DIRECTORY.parent / ".ci" / "servers" / "node_modules"
USER, PASSWORD = "reader", "s3cr/et@#:pw"


def require_program(is_installed, name):
    if not is_installed:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"This test needs {name}: run .ci/install-servers.")


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def create_certificate(directory, stem="server"):
    """Write a self-signed certificate for 127.0.0.1 to `stem`.pem and `stem`.key, and return the first path."""
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"test {stem}")])
    names = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.UniformResourceIdentifier("urn:test:server")]
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName(names), False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (directory / f"{stem}.pem").write_bytes(certificate.public_bytes(pem))
    (directory / f"{stem}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return str(directory / f"{stem}.pem")


class Program:
    """A child process. A script reads one JSON command per line, and prints `ready` once it has started."""

    process = None

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def _start_script(self, script, setup, directory=None, node_package=None, **environment):
        if node_package:
            require_program(shutil.which("node") and (NODE_MODULES / node_package).exists(), node_package)
        self.process = subprocess.Popen(
            ["node" if node_package else sys.executable, DIRECTORY / script, json.dumps(setup)],
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=os.environ | {"NODE_PATH": str(NODE_MODULES)} | environment,
        )
        assert "ready\n" in iter(self.process.stdout.readline, ""), f"{script} did not start"

    def _send_command(self, *command):
        print(json.dumps(command), file=self.process.stdin, flush=True)


class Server(Program):
    def __init__(self, directory):
        self.directory, self.port = directory, find_free_port()
        directory.mkdir()
        self.certificate = create_certificate(directory)

    def _is_listening(self):
        assert self.process.poll() is None, f"{self.process.args[0]} did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Broker(Server):
    def start(self, secure=False, settings=()):
        """Start mosquitto, with TLS and a password if `secure`. `settings` are further lines of its config."""
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        require_program(program, "mosquitto")
        lines = [
            f"user {getpass.getuser()}",
            f"listener {self.port} 127.0.0.1",
            f"allow_anonymous {not secure}".lower(),
        ]
        if secure:
            subprocess.run(["mosquitto_passwd", "-b", "-c", self.directory / "passwords", USER, PASSWORD], check=True)
            lines += [f"password_file {self.directory / 'passwords'}", f"certfile {self.certificate}"]
            lines += [f"keyfile {self.directory / 'server.key'}"]
        (self.directory / "conf").write_text("\n".join([*lines, *settings]) + "\n")
        self.process = subprocess.Popen([program, "-c", self.directory / "conf"], stderr=subprocess.DEVNULL)
        self.secure = secure
        wait_until(self._is_listening, "mosquitto to listen")

    def publish(self, messages, retain=False, qos=1):
        """Publish (topic, content) pairs. Content that is not text or bytes is sent as JSON."""
        from paho.mqtt.publish import multiple

        options = {"auth": {"username": USER, "password": PASSWORD}, "tls": {"ca_certs": self.certificate}}
        payloads = [
            (topic, content if isinstance(content, str | bytes) else json.dumps(content), qos, retain)
            for topic, content in messages
        ]
        multiple(payloads, "127.0.0.1", self.port, **(options if self.secure else {}))

    def get_address(self, topic):
        return f"{'mqtts' if self.secure else 'mqtt'}://127.0.0.1:{self.port}/{topic}"


class SparkplugNode(Program):
    """Eclipse Tahu's edge node plant/edge, with the device reactor. It answers rebirth requests."""

    def start(self, broker, metrics):
        self._start_script("sparkplug_node.js", {"port": broker.port, "metrics": metrics}, None, "sparkplug-client")

    def publish_data(self, *metrics):
        self._send_command("data", metrics)

    def publish_device_death(self):
        self._send_command("death", [])


class OpcUaServer(Server):
    def start(self, values, secure=False, maker="asyncua", trusts_clients=True, **options):
        """Serve Plant/NAME for each of `values`. If `secure`, only encrypted sessions with the password are accepted.

        The scripts describe their further `options`.
        """
        setup = {"port": self.port, "values": values, "secure": secure, "user": USER, "password": PASSWORD} | options
        script, package = ("asyncua_server.py", None) if maker == "asyncua" else ("node_opcua_server.js", maker)
        environment = {
            "XDG_CONFIG_HOME": str(self.directory),
            "NODE_OPCUA_AUTO_ACCEPT_CERTS": json.dumps(trusts_clients),
        }
        self._start_script(script, setup, self.directory, package, **environment)

    def write(self, name, value, good=True, seconds=None):
        """Set the variable `name`. `seconds` is its source timestamp, by default the current time."""
        self._send_command(name, value, good, seconds)

    @property
    def address(self):
        return f"opc.tcp://127.0.0.1:{self.port}"


class PostgreSql(Server):
    """A new cluster, whose superuser is USER with PASSWORD."""

    def __init__(self):
        self.program_directory = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
        require_program(self.program_directory, "PostgreSQL")
        self.directory, self.port = Path(tempfile.mkdtemp()), find_free_port()
        (self.directory / "password").write_text(PASSWORD)
        self.account = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if self.account:
            shutil.chown(self.directory, self.account)
        command = [self.program_directory / "initdb", "data", "-U", USER, "--pwfile=password", "-A", "password", "-N"]
        subprocess.run(command, cwd=self.directory, user=self.account, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        import psycopg

        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        self.process = subprocess.Popen(
            [self.program_directory / "postgres", *options],
            cwd=self.directory,
            user=self.account,
            stderr=subprocess.DEVNULL,
        )

        def try_connect():
            try:
                self.connection = psycopg.connect(self.address, user=USER, password=PASSWORD, autocommit=True)
            except psycopg.OperationalError:
                return False
            return True

        wait_until(lambda: self._is_listening() and try_connect(), "PostgreSQL to accept connections")

    def kill(self):
        if self.process:
            self.connection.close()
            self.process.send_signal(signal.SIGINT)  # SIGKILL would leave its other processes running.
            self.process.wait()
            self.process = None

    def remove(self):
        self.kill()
        shutil.rmtree(self.directory)

    @property
    def address(self):
        return f"postgresql://127.0.0.1:{self.port}/postgres"
