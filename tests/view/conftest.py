import shutil

import numpy as np
import pytest

from forge import Config, Native
from forge.envs.survival import Survival


@pytest.fixture(scope="session")
def train():
    def train(folder, **fields):
        small = {"ray": "local", "envs": 2, "realms": 1, "updates": 2, "run_dir": str(folder)}
        if "env" not in fields:
            small |= {"agents": 16, "populations": 2}
        with Native(Config(**small | fields)) as smith:
            smith.train()
        return str(folder)

    return train


@pytest.fixture(scope="session")
def run(train, tmp_path_factory):
    """A crowded little world, in which agents fight from their first tick."""
    rules = {"size": 16, "border": 2, "immunity": 0}
    return train(tmp_path_factory.mktemp("runs") / "duel", combat=True, env_kwargs=rules)


@pytest.fixture
def meadow():
    """Two agents on grass, with nothing to eat or drink."""
    env = Survival(agents=2, populations=2, combat=True, map=np.zeros((5, 5), int), immunity=0)
    env.reset(0)
    return env


@pytest.fixture(scope="module")  # Playwright keeps an event loop running while it is open
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("The browser tests need chromium on PATH.")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    """A page that fails its test if it logs an error."""
    page, errors = browser.new_page(viewport={"width": 900, "height": 600}), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    yield page
    page.close()
    # A page that has lost its server keeps knocking, and Chromium logs each try.
    assert [error for error in errors if not error.startswith("WebSocket connection to")] == []
