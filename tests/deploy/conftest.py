import os
import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def deploy(pytestconfig):
    return pytestconfig.rootpath / "deploy"


@pytest.fixture(scope="session")
def program():
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not on PATH")


@pytest.fixture(scope="session")
def run(program, deploy):
    """Runs a program in deploy/, which must succeed, and gives its output."""

    def run(name, *arguments, **variables):
        command, environment = [program(name), *arguments], os.environ | variables
        done = subprocess.run(
            command, cwd=deploy, env=environment, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
