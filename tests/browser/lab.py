"""A real JupyterLab on loopback, under headless Chromium. It touches no settings of the user's."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import Browser, expect, sync_playwright

PATIENCE_MS = 90_000
REPOSITORY = Path(__file__).parents[2]

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none", "scrollPastEnd": False},
    "docmanager-extension/plugin": {"autosave": False},
}
_OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
_PANEL = "jupyterapp.shell.currentWidget"


def chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@dataclass
class Lab:
    """`outside` holds each request for another host, which is refused; `errors`, script errors."""

    folder: Path
    address: str
    token: str
    environment: dict
    browser: Browser
    outside: list = field(default_factory=list)
    errors: list = field(default_factory=list)

    def write(self, name, *cells):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, self.folder / name)
        return name

    def jupyter(self, *arguments):
        """Run `python -m` with these arguments, in the notebooks' folder."""
        command = [sys.executable, "-m", *arguments]
        subprocess.run(command, cwd=self.folder, env=self.environment, check=True, timeout=240)

    @contextmanager
    def page(self, width=1280, height=1400, scale=1):
        context = self.browser.new_context(
            viewport={"width": width, "height": height}, device_scale_factor=scale
        )
        context.set_default_timeout(PATIENCE_MS)
        context.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), self._refuse)
        page = context.new_page()
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        try:
            yield page
        finally:
            if page.url.startswith(self.address):
                page.evaluate("globalThis.jupyterapp?.serviceManager.sessions.shutdownAll()")
            context.close()

    def start(self, page):
        """Load JupyterLab itself, with nothing open and its side bar shut."""
        page.goto(f"{self.address}/lab?reset&token={self.token}")
        page.wait_for_function("globalThis.jupyterapp?.restored.then(() => true)")
        page.locator(".jp-Launcher").wait_for()
        page.evaluate("jupyterapp.shell.collapseLeft()")

    def open(self, page, name, kernel=True):
        if not page.url.startswith(self.address):
            self.start(page)
        page.evaluate(
            """async ([path, kernel]) => {
                await jupyterapp.serviceManager.sessions.shutdownAll();
                for (const open of [...jupyterapp.shell.widgets("main")]) {
                    if (open.context) open.dispose();
                }
                const kernelPreference = { shouldStart: kernel, canStart: kernel };
                const panel = await jupyterapp.commands.execute(
                    "docmanager:open", { path, kernelPreference });
                await panel.context.ready;
                await panel.revealed;
            }""",
            [name, kernel],
        )
        page.wait_for_function(f"name => {_PANEL}?.context?.path === name", arg=name)
        if kernel:
            page.wait_for_function(f"{_PANEL}.sessionContext.session?.kernel?.status === 'idle'")

    def _refuse(self, route):
        self.outside.append(route.request.url)
        route.abort()


def command(page, name, **arguments):
    page.evaluate("([n, a]) => jupyterapp.commands.execute(n, a).then(() => {})", [name, arguments])


def run_cell(page, index):
    """Run one cell to its end, and return it."""
    page.evaluate(f"index => {{ {_PANEL}.content.activeCellIndex = index }}", index)
    command(page, "notebook:run-cell")
    return page.locator(".jp-Notebook:visible .jp-CodeCell").nth(index)


def set_theme(page, name):
    command(page, "apputils:change-theme", theme=name)
    expect(page.locator("body")).to_have_attribute("data-jp-theme-name", name)
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)


def settled(explorer):
    """Wait until the kernel has answered and every plot on show is drawn."""
    expect(explorer.locator(".ovx-body")).to_be_visible()
    expect(explorer).not_to_have_attribute("aria-busy", "true")
    expect(explorer.locator(".ovx-plot:not(:has(.main-svg))")).to_have_count(0)


def click_mark(page, mark):
    """Click a plot's mark as a person does: plotly takes clicks on a layer above its marks."""
    deadline = time.monotonic() + PATIENCE_MS / 1000
    # The notebook may scroll or the plot be redrawn under the pointer, so aim until it hovers.
    while time.monotonic() < deadline:
        mark.scroll_into_view_if_needed()
        if (box := mark.bounding_box()) is None:
            continue
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.mouse.move(x - 1, y)
        page.mouse.move(x, y)
        page.wait_for_timeout(250)
        if page.locator(".ovx-over").count() and mark.bounding_box() == box:
            page.mouse.click(x, y)
            return
    raise TimeoutError("the mark never took the pointer")


@contextmanager
def running_lab(folder):
    """Serve `folder/notebooks`, with Jupyter's own files beside it."""
    expect.set_options(timeout=PATIENCE_MS)
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    names += ("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    token, notebooks = secrets.token_hex(16), folder / "notebooks"
    environment = os.environ | {name: str(folder / name.lower()) for name in names}
    environment |= {"JUPYTER_TOKEN": token, "PYTHONPATH": str(REPOSITORY)}
    # The kernel is whichever `python` comes first.
    environment["PATH"] = str(Path(sys.executable).parent) + os.pathsep + os.environ["PATH"]
    notebooks.mkdir()
    for plugin, values in _SETTINGS.items():
        path = folder / f"jupyterlab_settings_dir/@jupyterlab/{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    options += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    options += ["--ServerApp.terminals_enabled=False", "--LanguageServerManager.autodetect=False"]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
            cwd=notebooks,
            env=environment,
            stdout=log,
            stderr=log,
        )
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium(), args=[_OFFLINE])
            yield Lab(notebooks, _address(server, folder), token, environment, browser)
            browser.close()
    finally:
        server.terminate()
        server.wait(60)


def _address(server, folder):
    """The server writes its port to a file once it listens."""
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while server.poll() is None and time.monotonic() < deadline:
        for path in folder.glob("jupyter_runtime_dir/jpserver-*.json"):
            if (text := path.read_text()).endswith("}"):
                return f"http://127.0.0.1:{json.loads(text)['port']}"
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{(folder / 'server.log').read_text()}")
