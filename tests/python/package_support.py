"""Installs the build, and builds other projects against it."""

import re
import subprocess

from cli_support import BUILD


def call(*command, **options):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def setting(name):
    """A variable of the build's CMake cache."""
    return re.search(
        rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M
    )[1]


def is_shared():
    return setting("BUILD_SHARED_LIBS") == "ON"


def sanitizers():
    return re.findall(r"-fsanitize=\S+", setting("CMAKE_CXX_FLAGS_RELEASE"))


def configure_command(source, folder, *definitions):
    """With the compiler and the sanitizers of the build."""
    return [
        *("cmake", "-G", "Ninja", "-S", source, "-B", folder),
        f"-DCMAKE_CXX_COMPILER={setting('CMAKE_CXX_COMPILER')}",
        f"-DCMAKE_CXX_FLAGS=-Wall -Werror {' '.join(sanitizers())}",
        *(f"-D{definition}" for definition in definitions),
    ]


def needed_by(binary):
    """The libraries that a binary names, without `lib` and `.so`."""
    return set(
        re.findall(r"\(NEEDED\).*\[(?:lib)?(.+?)\.so", call("readelf", "-d", binary))
    )
