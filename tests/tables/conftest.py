from tests.jobs.conftest import job, small_pieces  # noqa: F401
