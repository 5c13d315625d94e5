"""`unwrapped` relies on libsumo's private `_libsumo`. These tests fail if an upgrade changes it."""

import re
from operator import attrgetter
from pathlib import Path

import pytest

import traffic_env
from traffic_env.simulator import import_libsumo, unwrapped

SOURCE = "".join(path.read_text() for path in Path(traffic_env.__file__).parent.rglob("*.py"))
USED = sorted(set(re.findall(r"unwrapped\(\s*sumo, sumo\.(\w+\.\w+)", SOURCE)))


def test_the_search_finds_the_unwrapped_functions():
    assert {"vehicle.getSpeed", "vehicle.setSpeed", "lane.getLastStepVehicleIDs"} <= set(USED)


@pytest.mark.parametrize("name", USED)
def test_libsumos_wrapper_only_forwards_to_the_native_function(name):
    libsumo = import_libsumo()
    wrapper, native_name = attrgetter(name)(libsumo), name.replace(".", "_")
    native = getattr(getattr(libsumo, "_libsumo", None), native_name, None)
    assert native, f"libsumo has no _libsumo.{native_name} any more. Update `unwrapped`."
    assert wrapper.__qualname__ == name, "`unwrapped` finds the native function by this name."
    # getLeader's wrapper also turns "no leader" into None. The sensors accept both forms.
    extra = ("vehicle", "_legacyGetLeader") if name == "vehicle.getLeader" else ()
    assert wrapper.__code__.co_names == ("_libsumo", native_name, *extra), (
        f"libsumo.{name} now does more than call the native function, and `unwrapped` skips that."
    )
    assert unwrapped(libsumo, wrapper) is native
