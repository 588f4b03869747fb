import io

import numpy as np
import pandas as pd

from plantmap.core.io.export import write_csv


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame(
        {
            "time": pd.to_datetime(["2024-01-01 00:00:00.0", "2024-01-01 00:00:00.5", None], utc=True),
            "=A": [-1.5, np.nan, 0.1 + 0.2],
            "abnormal": pd.array([1, None, 0], "Int64"),
            "state": ["=SUM(A1)", 'a,"b"', "-3"],
        }
    )
    text = io.StringIO()
    write_csv(frame, text)
    assert text.getvalue().splitlines() == [
        "time,'=A,abnormal,state",
        "2024-01-01T00:00:00Z,-1.5,1,'=SUM(A1)",
        '2024-01-01T00:00:00.500000Z,,,"a,""b"""',
        ",0.30000000000000004,0,-3",
    ]
    with (tmp_path / "parts.csv").open("wb") as file:
        write_csv(frame[:1], file)
        write_csv(frame[1:], file, header=False)
    assert (tmp_path / "parts.csv").read_bytes().decode() == text.getvalue()
