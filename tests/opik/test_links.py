import subprocess
import sys
from urllib.parse import quote

import pytest

from opik_verify_nb import VerifyError
from opik_verify_nb.sources.opik.links import Links, experiment_ids

A, B, SUITE = (f"0196a1b2-0000-7000-8000-00000000000{letter}" for letter in "abc")
PAGE = f"https://www.comet.com/opik/acme/projects/{SUITE}/experiments/{SUITE}/compare"


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (f" {A.upper()}\n", (A,)),
        (f'{PAGE}?experiments=["{B}","{A}"]', (B, A)),
        (f"{PAGE}?row={SUITE}&experiments=" + quote(f'["{A}", "{B}"]'), (A, B)),
        (f"<{PAGE}?experiments=" + quote(quote(f'["{A}"]')) + ">", (A,)),
        (f'http://localhost:5173/default/experiments/{SUITE}/compare?experiments=["{A}"]', (A,)),
        (f'{PAGE}?experiments=["E1","E2"].', ("E1", "E2")),
        ("support", None),
        (f"{A}.csv", None),
        ("https://example.com/results.csv", None),
    ],
)
def test_ids_are_read_in_order(text, ids):
    assert experiment_ids(text) == ids


@pytest.mark.parametrize("query", ["", "?experiments=[]", f'?experiments=["{A}","{B[:20]}'])
def test_an_opik_address_without_whole_ids_is_refused(query):
    with pytest.raises(VerifyError, match="names no experiment"):
        experiment_ids(PAGE + query)


def test_cloud_links_lead_to_the_interface_and_read_back():
    link = Links("https://www.comet.com/opik/api", "acme").compare(SUITE, SUITE, A, B)
    assert link == f"{PAGE}?experiments=" + quote(f'["{A}","{B}"]')
    assert experiment_ids(link) == (A, B)


def test_reading_a_link_imports_no_client():
    code = (
        "import sys, opik_verify_nb.sources.opik.links; print({'opik', 'httpx'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
