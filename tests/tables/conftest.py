from tests.jobs.conftest import client, job, small_pieces  # noqa: F401
