"""What each library may depend on, and what it exports."""

import re

import pytest
from cli_support import BUILD, ROOT
from package_support import call, is_shared, needed_by

# By library: qmill's libraries, and the outside ones besides Abseil, each by the
# name that its files and its headers start with.
ALLOWED = {
    "ir": ("", ""),
    "analysis": ("ir", "threads"),
    "transforms": ("ir analysis", ""),
    "backends": ("ir analysis", "highway hwy threads"),
    "driver": ("ir", "boost yaml-cpp"),
    "data": (
        "ir",
        "libexif libtiff-4 libturbojpeg libwebp libwebpdemux libzip sndfile spng stb "
        "exif tiff tiffio turbojpeg webp webpdemux zip",
    ),
    "native": ("ir", "flatbuffers zlib z"),
    "netron": ("ir", "nlohmann"),
    "onnx": ("ir", "onnx protobuf"),
    "report": ("ir", ""),
    "tflite": ("ir", "flatbuffers"),
    "tosa": ("ir", "flatbuffers nlohmann"),
    "runtime": ("ir analysis backends native", ""),
    "compiler": (
        "ir analysis transforms backends driver runtime "
        "data native netron onnx report tflite tosa",
        "nlohmann",
    ),
}
# Besides ir, in public headers.
SHOWN = {"compiler": {"qmill_runtime", "qmill_data"}}
PLUGINS_MAY_USE = {"ir", "analysis", "backends"}
SYSTEM_HEADERS = {
    "arm_neon.h",
    "cpuid.h",
    "dlfcn.h",
    "fcntl.h",
    "fnmatch.h",
    "immintrin.h",
    "link.h",
    "sched.h",
    "stddef.h",
    "stdint.h",
    "sys/auxv.h",
    "sys/mman.h",
    "sys/syscall.h",
    "asm/hwcap.h",
    "unistd.h",
    "xmmintrin.h",
}
SYSTEM_LIBRARIES = {"c", "m", "gcc_s", "stdc++", "ld-linux-x86-64", "ld-linux-aarch64"}

shared_only = pytest.mark.skipif(not is_shared(), reason="the build is static")


def folder_of(library):
    return next(
        path
        for path in (ROOT / "libs" / library, ROOT / "libs/serializers" / library)
        if path.exists()
    )


def includes_in(folder):
    """Each header that the folder includes and does not hold, but for the system's."""
    files = [path for path in folder.rglob("*") if path.suffix in (".h", ".cc")]
    headers = set()
    for path in files:
        code = re.sub(r'R"(\w*)\(.*?\)\1"', "", path.read_text(), flags=re.S)
        headers |= set(re.findall(r'^#include [<"](.+)[>"]', code, re.M))
    return {
        header
        for header in headers - SYSTEM_HEADERS
        if "." in header
        and not header.startswith("common/")
        and not header.endswith(("_generated.h", ".inc"))
        and not any(str(path).endswith(f"/{header}") for path in files)
    }


def owner_of(header):
    """A library of qmill as `qmill_NAME`, or an outside one."""
    if header.startswith("internal/"):
        return "qmill_analysis"
    if header.startswith("qmill/"):
        return f"qmill_{header.split('/')[-2]}"
    return re.split(r"[/_.]", header.removeprefix("google/"))[0]


def allowed_for(library):
    own, outside = ALLOWED[library]
    return {
        "absl",
        *outside.split(),
        *(f"qmill_{name}" for name in (library, *own.split())),
    }


def test_what_the_serializers_share_needs_only_ir():
    headers = includes_in(ROOT / "libs/serializers/common")
    assert set(map(owner_of, headers)) <= {"absl", "flatbuffers", "qmill_ir"}


def test_every_library_has_a_rule():
    assert {path.parent.name for path in (ROOT / "libs").rglob("include")} == set(
        ALLOWED
    )


@pytest.mark.parametrize("library", ALLOWED)
def test_a_library_includes_and_asks_for_only_what_it_may(library):
    assert set(map(owner_of, includes_in(folder_of(library)))) <= allowed_for(library)
    config = (BUILD / "package/qmill-config.cmake").read_text()
    for kind, allowed in zip(("uses", "needs"), ALLOWED[library], strict=True):
        asked = re.search(rf"set\(_qmill_{kind}_{library} (.*)\)", config)[1]
        assert set(asked.split()) <= set(allowed.split())


@pytest.mark.parametrize("library", ALLOWED)
def test_public_headers_need_only_ir_and_abseil(library):
    headers = includes_in(folder_of(library) / "include")
    others = set(map(owner_of, headers)) - SHOWN.get(library, set())
    assert others <= {"absl", "qmill_ir", f"qmill_{library}"}


def test_nothing_uses_abseils_hash_tables():
    """They are left corrupt if memory runs out, and fail across two copies."""
    headers = includes_in(ROOT / "libs") | includes_in(ROOT / "plugins")
    assert "absl/status/status.h" in headers
    assert not any(header.startswith("absl/container") for header in headers)


@pytest.mark.parametrize(
    "plugin",
    [p for p in (ROOT / "plugins").iterdir() if p.is_dir()],
    ids=lambda p: p.name,
)
def test_a_plugin_uses_public_headers_and_no_serializer(plugin):
    headers = {
        header
        for header in includes_in(plugin)
        if not header.startswith(("absl/", "CL/"))
    }
    assert all(header.startswith("qmill/") for header in headers)
    assert {header.split("/")[1] for header in headers} <= PLUGINS_MAY_USE
    binary = BUILD / f"lib/qmill/plugins/{plugin.name}.so"
    linked = {name[6:] for name in needed_by(binary) if name.startswith("qmill_")}
    assert linked <= (PLUGINS_MAY_USE if is_shared() else set())
    assert exports_of(binary) == ["qmill_plugin_descriptor"]


@shared_only
@pytest.mark.parametrize("library", ALLOWED)
def test_a_library_links_only_what_it_may(library):
    binary = BUILD / f"lib/libqmill_{library}.so"
    linked = {re.sub(r"^(absl|hwy|onnx)_.*", r"\1", name) for name in needed_by(binary)}
    assert linked - SYSTEM_LIBRARIES <= allowed_for(library)
    assert re.search(
        rf"SONAME.*\[libqmill_{library}\.so\.\d+\]", call("readelf", "-d", binary)
    )


def exports_of(binary):
    return call(
        "nm",
        "--dynamic",
        "--defined-only",
        "--demangle",
        "--format=just-symbols",
        binary,
    ).splitlines()


@shared_only
@pytest.mark.parametrize("library", ALLOWED)
def test_a_library_exports_only_what_its_headers_declare(library):
    def words_in(name):
        text = "".join(
            path.read_text() for path in (folder_of(name) / "include").rglob("*.h")
        )
        return set(re.findall(r"\w+", re.sub("//.*", "", text)))

    own = words_in(library)
    symbols = exports_of(BUILD / f"lib/libqmill_{library}.so")
    assert symbols
    for symbol in symbols:
        # Any user of ir's headers may have a copy of their vtables and constants.
        declared = own if "(" in symbol else own | words_in("ir")
        name = re.match(r"(.* )?(?:qmill::|(?=qmill_))([\w:~]+)", symbol.split("(")[0])
        assert name and set(re.findall(r"\w+", name[2])) <= declared, symbol
