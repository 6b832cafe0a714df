"""Certificates for servers that speak TLS."""

import subprocess

from support.servers import HOST


def certificate(directory, name):
    """A self-signed certificate for loopback, and its key."""
    files = directory / f"{name}.crt", directory / f"{name}.key"
    request = "req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    subject = f"-subj /CN={name} -addext subjectAltName=IP:{HOST}"
    command = ["openssl", *request.split(), *subject.split(), "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files
