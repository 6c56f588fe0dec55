"""A private message bus with a stand-in for logind on it, and processes that end with a test."""

import subprocess
import threading
from contextlib import contextmanager, suppress

from jeepney import HeaderFields, MessageType, message_bus, new_method_return
from jeepney.io.blocking import open_dbus_connection

from support import until

_CONFIGURATION = """<busconfig><listen>unix:path={path}</listen><policy context="default">
<allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy></busconfig>"""


@contextmanager
def running(*argv, **options):
    with subprocess.Popen(list(map(str, argv)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def private_bus(folder):
    """Its address. It starts no services."""
    (folder / "bus.conf").write_text(_CONFIGURATION.format(path=folder / "bus"))
    with running("dbus-daemon", "--nofork", f"--config-file={folder / 'bus.conf'}"):
        until((folder / "bus").exists)
        yield f"unix:path={folder / 'bus'}"


def session(uid, kind, **changes):
    """Properties with the names and types that logind's own introspection gives."""
    properties = {
        "User": ("(uo)", (uid, "/user")),
        "Type": ("s", kind),
        "Class": ("s", "user"),
        "State": ("s", "active"),
        "TTY": ("s", ""),
        "Remote": ("b", False),
        "IdleHint": ("b", False),
        "IdleSinceHintMonotonic": ("t", 0),
        "LockedHint": ("b", False),
    }
    return properties | {name: (properties[name][0], value) for name, value in changes.items()}


def serve_logind(address, sessions, environment=()):
    """Also plays the user's service manager. The caller may change the lists."""
    connection = open_dbus_connection(address)
    for name in "org.freedesktop.login1", "org.freedesktop.systemd1":
        connection.send_and_get_reply(message_bus.RequestName(name))

    def answer(call):
        if call.header.fields[HeaderFields.member] == "ListSessions":
            listed = [(str(n), 0, "", "", f"/session/{n}") for n in range(len(sessions))]
            return new_method_return(call, "a(susso)", (listed,))
        if call.body == ("org.freedesktop.systemd1.Manager", "Environment"):
            return new_method_return(call, "v", (("as", list(environment)),))
        number = int(call.header.fields[HeaderFields.path].rpartition("/")[2])
        return new_method_return(call, "a{sv}", (sessions[number],))

    def serve():
        with connection, suppress(OSError):
            while message := connection.receive():
                if message.header.message_type is MessageType.method_call:
                    connection.send(answer(message))

    threading.Thread(target=serve, daemon=True).start()
