import pytest

from forge import Config, Native


@pytest.fixture(scope="session")
def save_run(tmp_path_factory):
    """Saves a run's first weights, and gives its folder."""

    def save(**fields):
        folder = str(tmp_path_factory.mktemp("arena") / "run")
        Native(Config(run_dir=folder, ray="local", realms=1, envs=1, **fields)).close()
        return folder

    return save


@pytest.fixture(scope="session")
def eight(save_run):
    return save_run(agents=16, populations=8, hidden=8)


@pytest.fixture(scope="session")
def one(save_run):
    return save_run(agents=16, populations=1, hidden=16, recurrent=True)
