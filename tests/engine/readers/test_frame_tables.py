"""Time and frame columns of frame tables."""

import numpy as np
import pytest
import tifffile

from phenomill.engine.readers.tabular.frame_table import read_frame_table
from phenomill.schemas.errors import InputError


def read_frames(tmp_path, header, times):
    rows = (
        f"{index},{time},{role}\n" for index, (time, role) in enumerate(zip(times, ("dark", "fo", "fm"), strict=True))
    )
    (path := tmp_path / "frames.csv").write_text(f"Frame,{header},Role\n{''.join(rows)}", "utf-8")
    return read_frame_table(path, 3, "a.tif")


@pytest.mark.parametrize(
    ("headers", "times"),
    [
        (["Time (s)", "time", "t", "seconds", "Time [sec]", "Elapsed time (s)", "t/s", "TimeS", "Time.s."], [0, 3, 6]),
        (["Time [ms]", "time_ms", "Time in milliseconds", "ms", "Timestamp (ms)"], [0, 3000, 6000]),
        (["Time (µs)", "time_us"], [0, 3e6, 6e6]),
        (["Time (min)", "minutes"], [0, 0.05, 0.1]),
        (["Time", "Time (hh:mm:ss)"], ["09:59:58", "10:00:01", "10:00:04.0"]),
        (["time_s,time_ms", "time_s,Exposure time", "Time (s),time"], ["0,9", "3,9", "6,9"]),
        (["Time (s),Time (ms)"], ["0,0", "3,3000", "6,6000"]),
    ],
)
def test_read_frame_table_converts_times_to_seconds(tmp_path, headers, times):
    for header in headers:
        assert read_frames(tmp_path, header, times).times == (0, 3, 6), header


@pytest.mark.parametrize(
    ("header", "times", "message"),
    [
        ("time", [0, 3000, 6000], "has no unit"),
        ("Time (ticks)", [0, 3, 6], "meaning or unit is unknown"),
        ("Offset (s)", [0, 3, 6], "meaning or unit is unknown"),
        ("Time (sec),Time (ms)", ["0,0", "3,3", "6,6"], "give different times"),
        ("Time (s)", [0, "", 6], "line 3: '' in the column"),
        ("Time", ["0:00", "0:03", "0:06"], "line 2: '0:00' in the column"),
        ("Time (s)", [0, 6, 3], "line 4: .* must not decrease"),
    ],
)
def test_read_frame_table_rejects_unusable_times(tmp_path, header, times, message):
    with pytest.raises(InputError, match=rf"frames\.csv.*{message}"):
        read_frames(tmp_path, header, times)


@pytest.mark.parametrize("header", ["Exposure time (ms)", "PAR (µmol/m²/s)", "note"])
def test_read_frame_table_ignores_other_columns(tmp_path, header):
    assert read_frames(tmp_path, header, [1, 1, 1]).times == ()


def test_read_frame_table_orders_by_equivalent_frame_header(tmp_path):
    (path := tmp_path / "frames.csv").write_text("Frame no.,Role\n2,Fm\n1,Fo\n4,Fm light\n3,NA\n")
    assert read_frame_table(path, 4, "a.tif").roles == ("fo", "fm", "", "fm_light")


def test_process_computes_phi_psii_from_flash_of_two_frames(project_fixture):
    """Without times, the second flash frame is a pulse of its own, which has no F′."""
    plant_mask = np.zeros((64, 64))
    plant_mask[16:48, 16:48] = 1
    stack = np.array([100 + level * plant_mask for level in (0, 400, 2000, 600, 1190, 1210)], "u2")
    tifffile.imwrite(project_fixture.camera / "P1.tif", stack, photometric="minisblack")
    (project_fixture.camera / "frames.csv").write_text(
        "Frame,Time (s),Role\n0,0,dark\n1,3,fo\n2,5.5,fm\n3,90,f_light\n4,90.5,fm_light\n5,90.7,fm_light\n"
    )
    assert project_fixture.process_sources().failures == []
    assert project_fixture.get_value("phi_psii_mean") == pytest.approx((1200 - 600) / 1200, abs=1e-4)
